package desired

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/trueup-gitops/trueup/internal/apply"
	"github.com/trueup-gitops/trueup/internal/chart"
	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/render"
	"github.com/trueup-gitops/trueup/internal/sops"
	"github.com/trueup-gitops/trueup/internal/tree"
)

// Source turns the revisions of a source into snapshots. It is not safe for concurrent use.
type Source struct {
	Origin tree.Opener
	// HasHistory is set if the origin can open an earlier revision.
	HasHistory bool
	// Render is complete but for its files and keys.
	Render              render.Options
	AgeKeyFile, AgeKeys string
	KeyServices         *sops.Services
	// Recipients, unless nil, are the only ones whose keys may be used.
	Recipients []string
	// SpareVars and SpareValues are set if those were given for many sets, so that it is no mistake if this one has no use for them.
	SpareVars, SpareValues bool
	AllowEmpty             bool
	// SkipEncrypted leaves what no key opens out of the snapshots, as not verified.
	SkipEncrypted bool
	ScratchDir    string
	Timeout       time.Duration
	// Namespace is for objects that name none.
	Namespace string
	Planner   *apply.Planner
	// Chart and Dependencies are for a source that is a chart.
	Chart        chart.Settings
	Dependencies chart.Dependencies
	// Adoption is nil without --adopt.
	Adoption        *Adoption
	CreateNamespace bool
	// Inventory and Memory are the set's.
	Inventory *inventory.Inventory
	Memory    MemoryStore

	// newest is the latest revision, rendered or not. A broken one is remembered too, and not fetched again.
	newest rendering
	// readBack is the ReadBack of its chart. missed is set once that chart must be rendered again.
	readBack atomic.Pointer[map[object.ID]string]
	missed   atomic.Bool
}

type rendering struct {
	revision string
	// localFiles is a digest of the age keys and values files on this machine, which may change while the revision stays.
	localFiles string
	// inputs is for the Snapshot's Identity.
	inputs string
	// chart is nil for any other source.
	chart      *openChart
	origin     inventory.Origin
	authorship object.Authorship
	result     render.Result
	err        error
	snapshot   *Snapshot
	// recalled is nil unless it is to be an earlier deploy again.
	recalled *inventory.Rendering
}

func (r *rendering) awaitsRendering() bool { return r.chart != nil && r.chart.last == nil }

// Fetch gets and renders the newest revision. It returns the revision even if that is broken. It needs no cluster.
func (s *Source) Fetch(ctx context.Context) (revision string, err error) {
	if err := s.fetch(ctx, &s.newest, s.Render.Path, ""); err != nil {
		return "", err
	}
	return s.newest.revision, s.newest.err
}

// Fetched describes what Fetch got, before any chart is rendered.
func (s *Source) Fetched() (inputs string, origin inventory.Origin) {
	return s.newest.inputs, s.newest.origin
}

// Authorship is that of what Fetch got.
func (s *Source) Authorship() object.Authorship { return s.newest.authorship }

// Newest returns the snapshot of what Fetch got. If rediscover is set and a kind is missing, it asks the server again.
func (s *Source) Newest(ctx context.Context, rediscover bool) (*Snapshot, error) {
	if client := s.Planner.Cluster; rediscover && (s.newest.awaitsRendering() || !client.ServesAll(s.newest.result.Manifests)) {
		if err := client.Discover(ctx); err != nil {
			return nil, err
		}
	}
	return s.place(ctx, &s.newest)
}

// Revisit returns the snapshot of an earlier revision at the path that it had, if that is known. It returns nil
// if the source keeps no history.
func (s *Source) Revisit(ctx context.Context, revision, within string) (*Snapshot, error) {
	if !s.HasHistory || revision == "" {
		return nil, nil
	}
	var earlier rendering
	err := s.fetch(ctx, &earlier, cmp.Or(within, s.Render.Path), revision)
	if err := errors.Join(err, earlier.err); err != nil {
		return nil, err
	}
	return s.place(ctx, &earlier)
}

// fetch brings into up to date with an earlier revision, or with the newest if that is "". It renders only a revision
// that is new, or when the age keys or values have changed.
func (s *Source) fetch(ctx context.Context, into *rendering, within, earlier string) error {
	options := s.Render
	options.Path = within
	var keysDigest string
	options.Keys, keysDigest = ReadAgeKeys(s.AgeKeyFile, s.AgeKeys)
	options.Keys.Services = s.KeyServices
	if s.Recipients != nil {
		options.Keys = options.Keys.Only(s.Recipients)
	}
	options.Keys.PassOver = s.SkipEncrypted
	localFiles := keysDigest + s.Chart.Digest()
	request := tree.Request{Have: into.revision, Earlier: earlier, ScratchDir: s.ScratchDir}
	if localFiles != into.localFiles || s.mayPass(into.err) {
		request.Have = ""
	}
	next := *into
	_, err := tree.Read(ctx, s.Origin, request, func(revision string, files *tree.Files) error {
		next = rendering{revision: revision, localFiles: localFiles, origin: s.locate(revision, within), authorship: files.Authorship}
		next.err = s.read(ctx, s.withFiles(options, next, files), &next)
		return nil
	})
	switch {
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		return fmt.Errorf("%w (after --timeout %s)", cmp.Or(err, next.err, ctx.Err()), s.Timeout)
	case err != nil:
		return err
	case ctx.Err() != nil:
		return errors.Join(next.err, ctx.Err())
	}
	*into = next
	return nil
}

// mayPass reports whether a revision that failed to render may succeed at another attempt.
func (s *Source) mayPass(err error) bool {
	return (err != nil && s.Render.AllowRemoteBases) || errors.Is(err, chart.ErrFetch) || errors.Is(err, render.ErrUnfetched) || errors.Is(err, sops.ErrService)
}

// withFiles completes options with a revision, and with what trueup's own sources know about it.
func (s *Source) withFiles(options render.Options, of rendering, files *tree.Files) render.Options {
	options.Files = files
	if checkout, ok := s.Origin.(Checkout); ok {
		options.Submodules = checkout.Submodules()
	}
	if cached, ok := s.Origin.(cacher); ok {
		options.Cache.Source = of.origin.Source
		options.Cache.Revision = of.revision
		options.Cache.Dir, options.Cache.MayHoldSecrets = cached.Cache()
	}
	return options
}

// cacher is one of trueup's own sources, whose revision says what every file holds.
type cacher interface {
	// Cache says where builds may be kept, and whether the source's own files are there too.
	Cache() (dir string, hasSource bool)
}

// ErrEmpty means that the source could be read, and has no manifests.
var ErrEmpty = errors.New("the source renders no objects")

func errEmpty(damaged []object.Damage) error {
	var causes []string
	for _, damage := range damaged {
		causes = append(causes, damage.Name+" "+damage.Why)
	}
	return fmt.Errorf("%w; %s; only if the whole set is to go, pass --allow-empty", ErrEmpty, cmp.Or(object.Few(causes), "check --path"))
}

// Checkout is a source that may lie in a Git checkout.
type Checkout interface {
	Submodules() []string
}

// Locator is one of trueup's own sources.
type Locator interface {
	Locate(revision string) (address, dir, commit string)
}

func (s *Source) locate(revision, within string) inventory.Origin {
	var origin inventory.Origin
	var dir string
	if source, ok := s.Origin.(Locator); ok {
		origin.Source, dir, origin.Commit = source.Locate(revision)
	}
	origin.Path = path.Join(".", dir, filepath.ToSlash(within))
	return origin
}

func (s *Source) place(ctx context.Context, r *rendering) (*Snapshot, error) {
	if err := s.renderChart(ctx, r); err != nil {
		return nil, err
	}
	if r.snapshot != nil && !r.snapshot.Unplaced {
		return r.snapshot, nil
	}
	manifests, err := s.withNamespace(ctx, r.result.Manifests)
	if err != nil {
		return nil, err
	}
	planner := s.Planner
	if r.chart != nil && s.Adoption != nil {
		planner = s.Adoption.Planner
	}
	snap, err := newWithUnopened(r.revision, manifests, r.result.Unopened, s.Namespace, planner)
	if err != nil {
		return nil, err
	}
	snap.Warnings = append(snap.Warnings, r.result.Warnings...)
	snap.Origin = r.origin
	snap.Authorship = r.authorship
	snap.Inputs = r.inputs
	if r.chart != nil {
		snap.Release = r.chart.last.release
		snap.Kept = s.keptOf(ctx, r.chart.last, snap)
	}
	snap.Damage = r.result.Damage
	snap.Recipe = s.recipeOf(snap)
	r.snapshot = snap
	return snap, nil
}

// ReadAgeKeys reads the age identities in a file and in a text, of which either may be "".
func ReadAgeKeys(file, text string) (keys sops.Keys, digest string) {
	if text != "" {
		if err := keys.Add([]byte(text)); err != nil {
			keys.Fault = fmt.Errorf("$SOPS_AGE_KEY: %w", err)
		}
	}
	if file == "" {
		return keys, ""
	}
	data, err := os.ReadFile(file)
	if err == nil {
		err = keys.Add(data)
	}
	if err != nil {
		keys.Fault = fmt.Errorf("--sops-age-key-file %s: %w", file, err)
	}
	return keys, object.Digest(data)
}
