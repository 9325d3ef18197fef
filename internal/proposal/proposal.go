// Package proposal works out what Flux would do once a pull request is merged. It follows Kustomizations and
// HelmReleases as the pull request defines them, and plans their objects by dry runs. It remembers and writes nothing.
package proposal

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/apply"
	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/flux"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/secrecy"
	"github.com/trueup-gitops/trueup/sources"
)

// Config says which pull request, against which Kustomizations.
type Config struct {
	// Cluster must refuse every write.
	Cluster *cluster.Client
	// Source replaces the source of the Kustomizations, which are written namespace/name.
	Source         sources.Source
	Kustomizations []string
	// These three repeat the flags of Flux's own controllers.
	OverrideManagers      []string
	DefaultServiceAccount string
	AgeKeyFile            string

	MaxSize     int64
	ScratchDir  string
	Concurrency int
}

// Set is what would become of the objects of one Kustomization or HelmRelease.
type Set struct {
	Name, Revision string
	Objects        []*Object
	// Unverified says what could not be worked out. Fault is set too if Flux itself would fail on that.
	Unverified string
	Fault      error
	Warnings   []string
	// Secrets are values that may have found their way into a name.
	Secrets []string

	// inputs is a digest of what the set was worked out from.
	inputs string
	// keepsObjects is set if the objects stay as they are, so that the live inventory tells what is nested in the set.
	keepsObjects bool
}

// Object is what would become of one object.
type Object struct {
	ID      object.ID
	Version string
	// Manifest is nil if the object has left its set, and Live if it does not exist.
	Manifest *object.Manifest
	Live     *unstructured.Unstructured
	// Plan is nil if nothing is applied. Reason says why, or why the plan is only an estimate.
	Plan    *apply.Plan
	Reason  string
	Err     error
	Deleted bool
	// Unchanged is set if the manifest is the one that was last applied, so that any difference is drift.
	Unchanged bool
	// Was is for the live object, and Will for the manifest.
	Was, Will secrecy.Partial
	Manager   string
	// Hook has the events of a hook that would run.
	Hook     string
	Warnings []string

	planner *apply.Planner
}

// Action returns what the plan does to the object's values.
func (o *Object) Action() apply.Action {
	if o.Plan == nil || o.Plan.Action == apply.Reassign {
		return apply.None
	}
	return o.Plan.Action
}

func (o *Object) changes() bool { return o.Deleted || o.Action() != apply.None }

// preview is the state of one call of Foresee.
type preview struct {
	Config
	live    *liveObjects
	folders *folders
	slots   chan struct{}
	// sets has each Kustomization and HelmRelease that has been reached, and defined what they would apply or delete.
	sets    map[object.ID]*Set
	defined map[object.ID]*Object

	listingSources sync.Once
	liveSources    []*unstructured.Unstructured
}

// maxRounds bounds the nesting, and Kustomizations that keep changing each other's inputs.
const maxRounds = 20

// Foresee returns the sets that the merge would touch, and those that it leaves as they are.
func Foresee(ctx context.Context, config Config) ([]*Set, error) {
	if err := config.Cluster.Discover(ctx); err != nil {
		return nil, err
	}
	p := &preview{Config: config, live: newLiveObjects(config.Cluster), slots: make(chan struct{}, config.Concurrency), sets: map[object.ID]*Set{}}
	p.folders = &folders{preview: p, byKey: map[string]*folder{}}
	defer p.folders.close()
	roots, err := p.findRoots(ctx)
	if err != nil {
		return nil, err
	}
	releases, err := p.followKustomizations(ctx, roots)
	if err != nil {
		return nil, err
	}
	p.noteFormerSecrets(ctx)
	found := make([]*Set, len(releases))
	parallel(len(releases), parallelSets, func(i int) { found[i] = p.foreseeRelease(ctx, releases[i]) })
	for i, set := range found {
		if set != nil {
			p.sets[releases[i]] = set
		}
	}
	for id, set := range p.sets {
		p.noteObstacles(ctx, id, set)
	}
	p.noteLimits(ctx, roots[0])
	sets := slices.SortedFunc(maps.Values(p.sets), func(a, b *Set) int { return strings.Compare(a.Name, b.Name) })
	reconsider(sets)
	return sets, ctx.Err()
}

func (p *preview) findRoots(ctx context.Context) (roots []object.ID, err error) {
	for _, name := range p.Kustomizations {
		k, err := flux.Get(ctx, p.Cluster, name)
		if err != nil {
			return nil, err
		}
		roots = append(roots, object.ID{Group: object.Kustomization.Group, Kind: k.Kind, Namespace: k.Namespace, Name: k.Name})
		if err := p.folders.replace(ctx, k.SourceID()); err != nil {
			return nil, err
		}
	}
	return roots, nil
}

// followKustomizations works out every Kustomization below the roots, and returns the HelmReleases that they have or had.
// One may define another's variables or source, so each is worked out again until its inputs stay the same.
func (p *preview) followKustomizations(ctx context.Context, roots []object.ID) (releases []object.ID, err error) {
	for range maxRounds {
		var reached []object.ID
		reached, releases = p.reach(ctx, roots)
		found := make([]*Set, len(reached))
		parallel(len(reached), parallelSets, func(i int) { found[i] = p.foreseeKustomization(ctx, reached[i]) })
		unchanged := true
		for i, id := range reached {
			unchanged = unchanged && p.sets[id] == found[i]
			p.sets[id] = found[i]
		}
		if unchanged || ctx.Err() != nil {
			return releases, ctx.Err()
		}
	}
	return nil, fmt.Errorf("the Kustomizations are nested more than %d deep, or keep changing each other", maxRounds)
}

// reach returns what is nested in the roots as far as that is known, and brings defined up to date.
func (p *preview) reach(ctx context.Context, roots []object.ID) (kustomizations, releases []object.ID) {
	p.defined = map[object.ID]*Object{}
	kustomizations = slices.Clone(roots)
	met := map[object.ID]bool{}
	for _, id := range roots {
		met[id] = true
	}
	for i := 0; i < len(kustomizations); i++ {
		for _, id := range p.membersOf(ctx, kustomizations[i]) {
			switch {
			case met[id]:
			case id.GroupKind() == object.Kustomization:
				kustomizations = append(kustomizations, id)
			case id.GroupKind() == object.HelmRelease:
				releases = append(releases, id)
			}
			met[id] = true
		}
	}
	maps.DeleteFunc(p.sets, func(id object.ID, _ *Set) bool { return !met[id] })
	return kustomizations, releases
}

func (p *preview) membersOf(ctx context.Context, id object.ID) (members []object.ID) {
	set := p.sets[id]
	if set == nil {
		return nil
	}
	for _, o := range set.Objects {
		// What moves to another set is taken to stay, though reconsider warns that it may not.
		if known := p.defined[o.ID]; known == nil || known.Manifest == nil {
			p.defined[o.ID] = o
		}
		members = append(members, o.ID)
	}
	if live, _ := p.live.get(ctx, id, ""); set.keepsObjects && live != nil { // The set reports any error.
		if k, err := flux.Parse(live); err == nil {
			members = append(members, k.Inventory()...)
		}
	}
	return members
}

// fluxFault marks an error on which Flux would fail too. Any other error only leaves its set unverified.
type fluxFault struct{ error }

func (f fluxFault) Unwrap() error { return f.error }

// giveUp ends a set that cannot be worked out.
func (s *Set) giveUp(err error) *Set {
	s.Objects = nil
	s.keepsObjects = true
	s.Unverified = err.Error()
	if errors.As(err, &fluxFault{}) {
		s.Unverified = "Flux would fail on it"
		s.Fault = err
	}
	return s
}
