package helm

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/apierror"
	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/gotk"
	"github.com/trueup-gitops/trueup/internal/owner"
	"github.com/trueup-gitops/trueup/internal/pace"
	"github.com/trueup-gitops/trueup/internal/redact"
)

// Config says how releases are guarded.
type Config struct {
	Cluster               *cluster.Client
	OverrideManagers      []string
	DefaultServiceAccount string
	Timeout               time.Duration
	Log                   *zap.Logger
}

// HelmReleases is the fleet of the releases that helm-controller deploys.
type HelmReleases struct {
	config    Config
	selection gotk.Selection
	storage   *storage

	mu     sync.Mutex
	guards map[string]*Guard
}

// NewHelmReleases makes no request. names are written namespace/name, and selector is a label selector or "*".
func NewHelmReleases(config Config, names []string, selector string) *HelmReleases {
	selection := gotk.Selection{Kind: kind, Cluster: config.Cluster, Names: names, Selector: selector, Log: config.Log}
	return &HelmReleases{config: config, selection: selection, storage: newStorage(), guards: map[string]*Guard{}}
}

// List implements owner.Fleet.
func (f *HelmReleases) List(ctx context.Context) ([]owner.Set, error) {
	names, err := f.selection.List(ctx)
	var sets []owner.Set
	for _, name := range names {
		sets = append(sets, newGuard(f.config, f.storage, name, true))
	}
	return sets, err
}

// Serve implements owner.Fleet. Where the records may not be watched, each pass lists those of its release.
func (f *HelmReleases) Serve(ctx context.Context, roster owner.Roster) {
	if f.selection.Await(ctx, roster) != nil {
		return
	}
	var following sync.WaitGroup
	defer following.Wait()
	tried := pace.NewSignal()
	following.Go(func() { f.storage.follow(ctx, f.config.Cluster, "", f.changed, func(error) { tried.Raise() }) })
	select {
	case <-tried:
	case <-ctx.Done():
		return
	}
	f.selection.Follow(ctx, roster, func(name string, u *unstructured.Unstructured) gotk.Member {
		g := newGuard(f.config, f.storage, name, true)
		g.continuous = true
		g.Remember(u)
		f.mu.Lock()
		defer f.mu.Unlock()
		maps.DeleteFunc(f.guards, func(name string, old *Guard) bool {
			return old.Latest() == nil && !slices.Contains(f.selection.Names, name)
		})
		f.guards[name] = g
		return g
	})
}

func (f *HelmReleases) changed(at place) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, g := range f.guards {
		if g.placeOf(g.Latest()) == at {
			g.AskForPass()
		}
	}
}

// Close implements owner.Fleet.
func (f *HelmReleases) Close() {}

// Releases is the fleet of the releases that no HelmRelease manages.
type Releases struct {
	config Config
	// patterns are namespace/name, with globs.
	patterns []string
	storage  *storage

	mu     sync.Mutex
	guards map[place]*Guard
}

// NewReleases makes no request.
func NewReleases(config Config, patterns []string) *Releases {
	return &Releases{config: config, patterns: patterns, storage: newStorage(), guards: map[place]*Guard{}}
}

// namespaces returns the namespaces that the patterns name, so that rights there are enough. For a glob it returns "",
// which means all.
func (f *Releases) namespaces() []string {
	var namespaces []string
	for _, pattern := range f.patterns {
		namespace, _, _ := strings.Cut(pattern, "/")
		if isGlob(namespace) {
			return []string{""}
		}
		namespaces = append(namespaces, namespace)
	}
	return slices.Compact(slices.Sorted(slices.Values(namespaces)))
}

func isGlob(pattern string) bool { return strings.ContainsAny(pattern, `*?[\`) }

// wants leaves out helm-controller's releases, unless one is named in full: its report then says which flag it needs.
func (f *Releases) wants(at place, all versions) bool {
	installed := len(all) > 0 && all.newest().status != uninstalled
	return installed && at.matches(f.patterns) && (!all.newest().byController || slices.Contains(f.patterns, at.String()))
}

// List implements owner.Fleet. A namespace that cannot be read, or a name that does not exist, fails no other.
func (f *Releases) List(ctx context.Context) ([]owner.Set, error) {
	if err := f.config.Cluster.Discover(ctx); err != nil {
		return nil, err
	}
	var names []string
	var faults []error
	for _, namespace := range f.namespaces() {
		found, err := listVersions(ctx, f.config.Cluster, namespace, recordSelector)
		faults = append(faults, err)
		for at, all := range found {
			if f.wants(at, all) {
				names = append(names, at.String())
			}
		}
	}
	var sets []owner.Set
	for _, name := range slices.Sorted(slices.Values(names)) {
		sets = append(sets, newGuard(f.config, f.storage, name, false))
	}
	if err := errors.Join(faults...); err != nil {
		return sets, err
	}
	for _, pattern := range f.patterns {
		if !isGlob(pattern) && !slices.Contains(names, pattern) {
			return sets, fmt.Errorf("the Helm release %s does not exist; see helm list --all-namespaces", pattern)
		}
	}
	if len(sets) == 0 {
		return nil, f.none()
	}
	return sets, nil
}

func (f *Releases) none() error {
	patterns := strings.Join(f.patterns, ", ")
	return owner.None(fmt.Errorf("no Helm release matches --helm-release %s; those of HelmReleases need --flux-helmrelease-selector", patterns))
}

// Serve implements owner.Fleet.
func (f *Releases) Serve(ctx context.Context, roster owner.Roster) {
	for delay := time.Second; ; delay = min(2*delay, 30*time.Second) {
		err := f.config.Cluster.Discover(ctx)
		if err == nil {
			break
		}
		if ctx.Err() == nil {
			f.config.Log.Error(redact.Printable(err.Error()))
		}
		if cluster.Sleep(ctx, delay) != nil {
			return
		}
	}
	var following, untried sync.WaitGroup
	defer following.Wait()
	for _, namespace := range f.namespaces() {
		untried.Add(1)
		tried := sync.OnceFunc(untried.Done)
		following.Go(func() {
			defer tried()
			f.follow(ctx, roster, namespace, tried)
		})
	}
	untried.Wait()
	roster.Listed()
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.guards) == 0 && ctx.Err() == nil {
		f.config.Log.Warn(f.none().Error())
	}
}

func (f *Releases) follow(ctx context.Context, roster owner.Roster, namespace string, tried func()) {
	failing := false
	f.storage.follow(ctx, f.config.Cluster, namespace, func(at place) { f.changed(at, roster) }, func(err error) {
		if apierror.Is(err, apierror.Denied) && !failing {
			f.config.Log.Error("cannot list and watch the records of Helm's releases", zap.Error(err))
		}
		failing = apierror.Is(err, apierror.Denied)
		tried()
	})
}

func (f *Releases) changed(at place, roster owner.Roster) {
	all, _ := f.storage.versions(at)
	f.mu.Lock()
	defer f.mu.Unlock()
	switch g, wanted := f.guards[at], f.wants(at, all); {
	case g != nil && wanted:
		g.AskForPass()
	case g != nil:
		roster.Remove(g)
		delete(f.guards, at)
	case wanted:
		g = newGuard(f.config, f.storage, at.String(), false)
		g.continuous = true
		f.guards[at] = g
		roster.Add(g)
	}
}

// Close implements owner.Fleet.
func (f *Releases) Close() {}
