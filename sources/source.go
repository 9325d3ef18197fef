// Package sources fetches one revision of a Git repository, an OCI artifact, a Helm repository's chart or a folder.
// It knows nothing of Kubernetes.
package sources

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/Masterminds/semver/v3"

	"github.com/trueup-gitops/trueup/internal/tree"
	"github.com/trueup-gitops/trueup/internal/web"
)

// Source is where manifests come from. Fetch is never called concurrently.
type Source interface {
	// Fetch returns the current revision. It fills dir, an empty folder, unless that revision is still have.
	Fetch(ctx context.Context, have, dir string) (revision string, err error)
}

// Func is a function as a Source.
type Func func(ctx context.Context, have, dir string) (revision string, err error)

// Fetch calls f.
func (f Func) Fetch(ctx context.Context, have, dir string) (string, error) { return f(ctx, have, dir) }

// History is a Source that can also fetch an earlier revision. With it, a daemon that starts while the newest
// revision is broken goes on guarding the last good one.
type History interface {
	Source
	// FetchRevision fills dir, an empty folder, with a revision that Fetch once returned.
	FetchRevision(ctx context.Context, revision, dir string) error
}

// Options describe a source. They match the flags of the same names.
type Options struct {
	// URL is a Git URL, oci://repository[:tag|@digest], a folder, or - for standard input.
	URL string
	// Chart, if set, is the name of a chart, and URL that of its Helm repository.
	Chart string
	// Ref is a Git branch, tag, commit or full ref. The default is the remote's HEAD.
	Ref string
	// SemVer selects the highest tag in this range.
	SemVer string
	// AuthDir holds a mounted Secret in Flux's layout. It is read at each fetch.
	AuthDir string
	// Auth, unless nil, is the content of such a Secret. No other credentials are then used, not even Docker's.
	Auth             map[string]string
	InsecureRegistry bool
	// VerifyKeys are files with public keys, one of which must have signed the revision.
	VerifyKeys []string
	// MaxSize limits the unpacked source, in bytes. The default is 512 MiB.
	MaxSize int64
	// CacheDir keeps downloads from one process to the next. Without it there is no cache.
	CacheDir string
}

var scpLike = regexp.MustCompile(`^[\w.-]+@[\w.-]+:`)

// New returns the source that options describe. It checks them, and makes no network call.
func New(options Options) (Source, error) {
	options.MaxSize = cmp.Or(options.MaxSize, tree.DefaultMaxSize)
	if options.Chart != "" {
		options.SemVer = cmp.Or(options.SemVer, "*")
	}
	if options.Chart != "" && strings.HasPrefix(options.URL, "oci://") {
		options = inRegistry(options)
	}
	var versions *semver.Constraints
	if options.SemVer != "" {
		var err error
		if versions, err = semver.NewConstraint(options.SemVer); err != nil {
			return nil, fmt.Errorf(`--semver %q is not a range; write it like "1.x" or ">=1.2.0 <2.0.0"`, options.SemVer)
		}
		if options.Ref != "" {
			return nil, errors.New("--ref and --semver both choose the revision; give one")
		}
	}
	if _, err := options.credentials(); err != nil {
		return nil, err
	}
	var from origin
	var err error
	switch {
	case options.Chart != "":
		from, err = newHelmRepository(options)
	case strings.HasPrefix(options.URL, "oci://"):
		from, err = newOCI(options, versions)
	case strings.Contains(options.URL, "://") || scpLike.MatchString(options.URL):
		from, err = newGit(options, versions)
	default:
		return newFolder(options)
	}
	if err != nil {
		return nil, err
	}
	return &remoteSource{origin: from, cache: &cache{options: options}}, nil
}

// highest returns the highest tag within versions.
func highest(tags []string, versions *semver.Constraints) (string, error) {
	var best *semver.Version
	for _, tag := range tags {
		version, err := semver.NewVersion(tag)
		// The parser would take "2024", or a commit's hash that is all digits, for a major version.
		if err != nil || !strings.Contains(tag, ".") || !versions.Check(version) {
			continue
		}
		// A tag with three parts beats any without, such as a date.
		if best == nil || cmp.Or(partsOf(tag)-partsOf(best.Original()), version.Compare(best), strings.Compare(tag, best.Original())) > 0 {
			best = version
		}
	}
	if best == nil {
		return "", web.NoMatch(fmt.Sprintf("none of its %d tags matches --semver %q", len(tags), versions))
	}
	return best.Original(), nil
}

func partsOf(tag string) int {
	core, _, _ := strings.Cut(strings.ReplaceAll(tag, "+", "-"), "-")
	return 1 + strings.Count(core, ".")
}

// fetchInto copies a revision into dir, unless it is request.Have.
func fetchInto(ctx context.Context, source tree.Opener, request tree.Request, dir string) (string, error) {
	request.ScratchDir = filepath.Dir(dir)
	return tree.Read(ctx, source, request, func(_ string, files *tree.Files) error { return files.CopyTo(dir) })
}
