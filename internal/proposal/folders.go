package proposal

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/Masterminds/semver/v3"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/desired"
	"github.com/trueup-gitops/trueup/internal/flux"
	"github.com/trueup-gitops/trueup/internal/gotk"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/tree"
	"github.com/trueup-gitops/trueup/internal/web"
	"github.com/trueup-gitops/trueup/sources"
)

// folders has the content of each source on disk.
type folders struct {
	preview *preview
	// replaced has the sources that the pull request replaces, and addresses has where those are today.
	replaced  []object.ID
	addresses []string

	mu    sync.Mutex
	byKey map[string]*folder
	// fetching is held while the pull request is read.
	fetching sync.Mutex
}

// folder is one source's content. Its lock is held for each use, as a build writes a kustomization into it.
type folder struct {
	sync.Mutex
	dir, revision string
	// commit is that of a checkout, whose revision is a digest of its files.
	commit string
	// lacks says what Flux's artifact has and the folder does not, or is "".
	lacks string

	filled sync.Once
	err    error
	remove func()
}

// shortRevision is what Flux adds to a chart's version.
func (f *folder) shortRevision() string {
	hash := f.revision[strings.LastIndex(f.revision, ":")+1:]
	if f.commit != "" {
		hash = f.commit
	}
	return hash[:min(len(hash), 12)]
}

// fitsTag reports whether a chart's version is the one in its artifact's tag, if that is a version.
func (f *folder) fitsTag(version string) bool {
	tag, _, _ := strings.Cut(f.revision, "@")
	tagged, err := semver.NewVersion(strings.ReplaceAll(tag, "_", "+"))
	own, ownErr := semver.NewVersion(version)
	return err != nil || ownErr != nil || tagged.Equal(own)
}

// blame takes an error in the folder's content for one of Flux's too, unless Flux has more files.
func (f *folder) blame(err error) error {
	if f.lacks != "" {
		return fmt.Errorf("%s: %w", f.lacks, err)
	}
	return fluxFault{err}
}

func (all *folders) close() {
	for _, f := range all.byKey {
		if f.remove != nil {
			f.remove()
		}
	}
}

// once returns the folder of this key, which fill fills the first time.
func (all *folders) once(key []any, fill func(*folder) error) (*folder, error) {
	all.mu.Lock()
	digest := object.Digest(key)
	if all.byKey[digest] == nil {
		all.byKey[digest] = &folder{}
	}
	f := all.byKey[digest]
	all.mu.Unlock()
	f.filled.Do(func() {
		if f.dir, f.remove, f.err = tree.Scratch(all.preview.ScratchDir); f.err == nil {
			f.err = fill(f)
		}
	})
	return f, f.err
}

// addressOf is the same for two sources that follow the same branch.
func addressOf(source *unstructured.Unstructured) string {
	ref, _, _ := unstructured.NestedFieldNoCopy(source.Object, "spec", "ref")
	if url := object.StringAt(source, "spec", "url"); url != "" {
		return object.Digest([]any{strings.TrimSuffix(strings.TrimSuffix(url, "/"), ".git"), ref})
	}
	return object.IDOf(source).String()
}

// replace takes the pull request for a source's next revision, and fetches it.
func (all *folders) replace(ctx context.Context, id object.ID) error {
	source, _, err := gotk.Reader(all.preview.before).Required(ctx, id)
	if err != nil {
		return err
	}
	all.replaced = append(all.replaced, id)
	all.addresses = append(all.addresses, addressOf(source))
	_, err = all.of(ctx, id, false)
	return err
}

// isProposed reports whether the pull request is the next revision of a source.
func (all *folders) isProposed(ctx context.Context, id object.ID) bool {
	source, _, _ := all.preview.after(ctx, id) // A set that needs the source's content reports any error.
	return source != nil && (slices.Contains(all.replaced, id) || slices.Contains(all.addresses, addressOf(source)))
}

// isNew reports whether a source would have other content after the merge.
func (all *folders) isNew(ctx context.Context, id object.ID) bool {
	return slices.ContainsFunc(all.withIncluded(ctx, id), func(id object.ID) bool { return all.isProposed(ctx, id) || all.preview.changes(ctx, id) })
}

// inputsOf returns all that a source's content depends on.
func (all *folders) inputsOf(ctx context.Context, id object.ID) []any {
	return all.preview.contentAfter(ctx, all.withIncluded(ctx, id)...)
}

// of returns the content that a source would have. askerIsSecret is set if the object that refers to it has a secret.
func (all *folders) of(ctx context.Context, id object.ID, askerIsSecret bool) (*folder, error) {
	source, err := all.sourceAfter(ctx, id)
	if err != nil {
		return nil, err
	}
	if !all.isNew(ctx, id) {
		return all.deployed(ctx, id)
	}
	if slices.Contains(all.withIncluded(ctx, id)[1:], id) {
		return nil, fluxFault{fmt.Errorf("%s includes itself", id)}
	}
	proposed := all.isProposed(ctx, id)
	included := func(id object.ID) (*folder, error) { return all.of(ctx, id, askerIsSecret) }
	return all.once([]any{id, all.inputsOf(ctx, id), askerIsSecret && !proposed}, func(f *folder) (err error) {
		if proposed {
			err = all.fillProposed(ctx, f)
		} else {
			err = all.fillFromOrigin(ctx, f, source, "", askerIsSecret)
		}
		if err != nil {
			return err
		}
		return f.shape(source, included)
	})
}

func (all *folders) sourceAfter(ctx context.Context, id object.ID) (*unstructured.Unstructured, error) {
	source, _, err := gotk.Reader(all.preview.after).Required(ctx, id)
	if errors.Is(err, gotk.ErrAbsent) {
		err = fluxFault{err}
	}
	if err != nil {
		return nil, fmt.Errorf("its source: %w", err)
	}
	return source, nil
}

// deployed returns the content that a source has today.
func (all *folders) deployed(ctx context.Context, id object.ID) (*folder, error) {
	source, _, err := gotk.Reader(all.preview.before).Required(ctx, id)
	if err != nil {
		return nil, err
	}
	return all.once([]any{id}, func(f *folder) error {
		if all.download(ctx, f, source) {
			return nil
		}
		if err := all.fillFromOrigin(ctx, f, source, object.StringAt(source, "status", "artifact", "revision"), false); err != nil {
			return errors.New(err.Error()) // Flux has its artifact, whatever the origin says today.
		}
		return f.shape(source, func(included object.ID) (*folder, error) {
			if u, _, _ := all.preview.before(ctx, included); u != nil && len(includesOf(u)) > 0 {
				return nil, fmt.Errorf("%s includes further sources, and source-controller is out of reach", included)
			}
			return all.deployed(ctx, included)
		})
	})
}

func (all *folders) fillFromOrigin(ctx context.Context, f *folder, source *unstructured.Unstructured, revision string, askerIsSecret bool) error {
	from, err := all.preview.originOf(ctx, source, askerIsSecret)
	if err != nil {
		return err
	}
	from.Options = pinnedTo(from.Options, source.GetKind(), revision)
	return f.fetch(ctx, from)
}

func (all *folders) fillProposed(ctx context.Context, f *folder) (err error) {
	all.fetching.Lock()
	defer all.fetching.Unlock()
	if f.revision, err = all.preview.Source.Fetch(ctx, "", f.dir); err != nil {
		return err
	}
	if located, ok := all.preview.Source.(desired.Locator); ok {
		_, _, f.commit = located.Locate(f.revision)
	}
	return nil
}

// ofChart returns a Helm repository's chart. packaged names the HelmChart that has it already, if any.
func (all *folders) ofChart(ctx context.Context, id object.ID, name, version string, packaged object.ID, askerIsSecret bool) (*folder, error) {
	p := all.preview
	repository, err := all.sourceAfter(ctx, id)
	if err != nil {
		return nil, err
	}
	return all.once([]any{id, specOf(repository), name, version, askerIsSecret}, func(f *folder) error {
		if packaged.Name != "" {
			u, _, _ := p.before(ctx, packaged)
			if u != nil && object.StringAt(u, "status", "artifact", "revision") == version && all.download(ctx, f, u) {
				return nil
			}
		}
		from, err := p.originOf(ctx, repository, askerIsSecret)
		if err != nil {
			return err
		}
		from.Chart = name
		from.SemVer = version
		return f.fetch(ctx, from)
	})
}

// download reports whether source-controller's artifact could be downloaded. From outside the cluster it cannot.
func (all *folders) download(ctx context.Context, f *folder, source *unstructured.Unstructured) bool {
	ctx, cancel := context.WithTimeout(ctx, artifactTimeout)
	defer cancel()
	if flux.Download(ctx, source, f.dir, all.preview.MaxSize) != nil {
		_ = tree.Empty(f.dir) // If files are left, the fetch that follows fails.
		return false
	}
	f.revision = object.StringAt(source, "status", "artifact", "revision")
	return true
}

const artifactTimeout = 10 * time.Second

func (f *folder) fetch(ctx context.Context, from origin) error {
	source, err := sources.New(from.Options)
	if oci, ok := source.(interface{ SelectAsFlux(*regexp.Regexp, string) }); ok && from.tags != nil {
		oci.SelectAsFlux(from.tags, from.layerType)
	}
	if err == nil {
		f.revision, err = source.Fetch(ctx, "", f.dir)
	}
	if err == nil {
		return nil
	}
	reworded := errors.New(withoutFlags.Replace(err.Error()))
	if errors.As(err, new(web.NoMatch)) && !from.lacksLogin {
		return fluxFault{reworded}
	}
	return reworded
}

// withoutFlags rewords advice about trueup's own flags, which do not steer Flux's sources.
var withoutFlags = strings.NewReplacer(
	"--source-auth", "the source's secretRef", "--semver", "the version", "set --chart to", "name", "set --ref to", "name",
)
