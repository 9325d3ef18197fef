package proposal

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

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
	// lacksIncludes is set if Flux's artifact also has files of other sources, by spec.include.
	lacksIncludes bool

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

// of returns the content that a source would have. askerIsSecret is set if the object that refers to it has a secret.
func (all *folders) of(ctx context.Context, id object.ID, askerIsSecret bool) (*folder, error) {
	source, err := all.sourceAfter(ctx, id)
	if err != nil {
		return nil, err
	}
	proposed := all.isProposed(ctx, id)
	if !proposed && !all.preview.changes(ctx, id) {
		return all.deployed(ctx, id)
	}
	return all.once([]any{id, specOf(source), askerIsSecret && !proposed}, func(f *folder) error {
		if proposed {
			return all.fillProposed(ctx, f, source)
		}
		return all.fillFromOrigin(ctx, f, source, "", askerIsSecret)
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
		return all.fillFromOrigin(ctx, f, source, object.StringAt(source, "status", "artifact", "revision"), false)
	})
}

func (all *folders) fillFromOrigin(ctx context.Context, f *folder, source *unstructured.Unstructured, revision string, askerIsSecret bool) error {
	options, err := all.preview.optionsOf(ctx, source, askerIsSecret)
	if err == nil {
		err = f.fetch(ctx, pinnedTo(options, source.GetKind(), revision))
	}
	if err != nil || source.GetKind() != gitRepository {
		return err
	}
	return f.trim(source)
}

// trim removes from a checkout what source-controller leaves out.
func (f *folder) trim(source *unstructured.Unstructured) error {
	included, _, _ := unstructured.NestedSlice(source.Object, "spec", "include")
	f.lacksIncludes = len(included) > 0
	sparse, _, _ := unstructured.NestedStringSlice(source.Object, "spec", "sparseCheckout")
	return flux.Trim(f.dir, object.StringAt(source, "spec", "ignore"), sparse)
}

func (all *folders) fillProposed(ctx context.Context, f *folder, source *unstructured.Unstructured) (err error) {
	all.fetching.Lock()
	defer all.fetching.Unlock()
	if f.revision, err = all.preview.Source.Fetch(ctx, "", f.dir); err != nil {
		return err
	}
	if located, ok := all.preview.Source.(interface {
		Locate(revision string) (address, dir, commit string)
	}); ok {
		_, _, f.commit = located.Locate(f.revision)
	}
	return f.trim(source)
}

// ofChart returns a Helm repository's chart. packaged names the HelmChart that has it already, if any.
func (all *folders) ofChart(ctx context.Context, id object.ID, name, version string, packaged object.ID, askerIsSecret bool) (*folder, error) {
	p := all.preview
	repository, err := all.sourceAfter(ctx, id)
	if err != nil {
		return nil, err
	}
	return all.once([]any{id, name, version, askerIsSecret}, func(f *folder) error {
		if packaged.Name != "" {
			u, _, _ := p.before(ctx, packaged)
			if u != nil && object.StringAt(u, "status", "artifact", "revision") == version && all.download(ctx, f, u) {
				return nil
			}
		}
		options, err := p.optionsOf(ctx, repository, askerIsSecret)
		if err != nil {
			return err
		}
		options.Chart = name
		options.SemVer = version
		return f.fetch(ctx, options)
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

func (f *folder) fetch(ctx context.Context, options sources.Options) error {
	source, err := sources.New(options)
	if err == nil {
		f.revision, err = source.Fetch(ctx, "", f.dir)
	}
	if err == nil {
		return nil
	}
	reworded := errors.New(withoutFlags.Replace(err.Error()))
	if errors.As(err, new(web.NoMatch)) {
		return fluxFault{reworded}
	}
	return reworded
}

// withoutFlags rewords advice about trueup's own flags, which do not steer Flux's sources.
var withoutFlags = strings.NewReplacer(
	"--source-auth", "the source's secretRef", "--semver", "the version", "set --chart to", "name", "set --ref to", "name",
)
