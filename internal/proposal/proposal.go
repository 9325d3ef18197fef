// Package proposal works out what Flux would do once a pull request is merged. It follows Kustomizations and
// HelmReleases as the pull request defines them, and plans their objects by dry runs. It remembers and writes nothing.
package proposal

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/flux"
	"github.com/trueup-gitops/trueup/internal/gotk"
	"github.com/trueup-gitops/trueup/internal/helm"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/sources"
)

// Config says which pull request, against which Kustomizations.
type Config struct {
	// Cluster must refuse every write.
	Cluster *cluster.Client
	// Source replaces the source of the Kustomizations, which are written namespace/name.
	Source         sources.Source
	Kustomizations []string
	// These three repeat the flags of Flux's own controllers. The first two are needed only if its Deployments cannot be read.
	OverrideManagers      []string
	DefaultServiceAccount string
	Keys                  flux.Keys

	// Renders, unless nil, picks the releases to render, whether or not Flux would upgrade them. What is suspended is built too.
	Renders func(set string) bool

	MaxSize     int64
	ScratchDir  string
	Concurrency int
}

// preview is the state of one call of Foresee.
type preview struct {
	Config
	// kustomizer and helmer are how Flux's two controllers are run.
	kustomizer, helmer gotk.Controller
	live               *liveObjects
	folders            *folders
	slots              chan struct{}
	// sets has each Kustomization and HelmRelease that has been reached, and defined what they would apply or delete.
	sets    map[object.ID]*Set
	defined map[object.ID]*Object
	// selfApplied has the Kustomizations that apply themselves. Their new spec is in force even if they then fail with it.
	selfApplied map[object.ID]*Object
	former      formerBuilds
	// liveReleases has all of the cluster's HelmReleases.
	liveReleases map[object.ID]*helm.Spec

	listingSources sync.Once
	liveSources    []*unstructured.Unstructured
}

// maxRounds bounds the nesting, and Kustomizations that keep changing each other's inputs.
const maxRounds = 60

// Foresee returns the sets that the merge would touch, and the Kustomizations that it leaves as they are.
func Foresee(ctx context.Context, config Config) ([]*Set, error) {
	if err := config.Cluster.Discover(ctx); err != nil {
		return nil, err
	}
	p := newPreview(ctx, config)
	defer p.folders.close()
	roots, err := p.findRoots(ctx)
	if err != nil {
		return nil, err
	}
	if err := p.follow(ctx, roots); err != nil {
		return nil, err
	}
	p.noteLimits(ctx, roots[0])
	var sets []*Set
	for _, set := range p.sorted() {
		p.noteCaveats(ctx, set)
		if set.id.GroupKind() == object.Kustomization || !set.isEmpty() {
			sets = append(sets, set)
		}
	}
	return sets, ctx.Err()
}

func newPreview(ctx context.Context, config Config) *preview {
	p := &preview{
		Config: config, live: newLiveObjects(config.Cluster), slots: make(chan struct{}, config.Concurrency),
		sets: map[object.ID]*Set{}, selfApplied: map[object.ID]*Object{},
		former: formerBuilds{byOwner: map[string]*formerBuild{}}, liveReleases: listReleases(ctx, config.Cluster),
	}
	p.folders = &folders{preview: p, byKey: map[string]*folder{}}
	namespace, _, _ := strings.Cut(config.Kustomizations[0], "/")
	p.kustomizer = gotk.FindController(ctx, p.Cluster, flux.Manager, namespace)
	p.helmer = gotk.FindController(ctx, p.Cluster, helm.Manager, namespace)
	return p
}

func (p *preview) sorted() []*Set {
	return slices.SortedFunc(maps.Values(p.sets), func(a, b *Set) int { return strings.Compare(a.Name, b.Name) })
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

// follow works out every set below the roots. One may define another's variables, source or kinds, and Flux tries
// again what has failed. So each is worked out again until nothing changes any more.
func (p *preview) follow(ctx context.Context, roots []object.ID) error {
	for range maxRounds {
		kustomizations, releases := p.reach(ctx, roots)
		changed := p.foreseeAll(ctx, kustomizations, p.foreseeKustomization)
		changed = p.settle(ctx) || changed
		if !changed { // Charts cost the most, so they are rendered last.
			p.noteFormerSecrets(ctx)
			changed = p.foreseeAll(ctx, releases, p.foreseeRelease)
		}
		if !changed || ctx.Err() != nil {
			return ctx.Err()
		}
	}
	return errors.New("the Kustomizations are nested too deep, or keep changing each other")
}

// foreseeAll reports whether any of the sets is other than it was.
func (p *preview) foreseeAll(ctx context.Context, ids []object.ID, foresee func(context.Context, object.ID) *Set) (changed bool) {
	found := make([]*Set, len(ids))
	parallel(len(ids), parallelSets, func(i int) { found[i] = foresee(ctx, ids[i]) })
	for i, id := range ids {
		changed = changed || p.sets[id] != found[i]
		p.sets[id] = found[i]
	}
	return changed
}

// workOut fills a new set in, unless the known one has the same inputs. read gathers those, and foresee does the rest.
func (p *preview) workOut(ctx context.Context, set *Set, read, foresee func(context.Context) error) *Set {
	err := read(ctx)
	if err != nil {
		set.inputs = err.Error()
	}
	known := p.sets[set.id]
	if known != nil && known.inputs == set.inputs {
		return known
	}
	if err == nil {
		err = foresee(ctx)
	}
	if err != nil {
		set.giveUp(err)
	}
	if err != nil && known != nil && p.selfApplied[set.id] != nil { // What it did under its former spec stands.
		set.Objects = known.Objects
		set.keepsObjects = known.keepsObjects
	}
	for _, o := range set.Objects {
		o.set = set
	}
	return set
}

// reach returns what is nested in the roots as far as that is known, and brings defined up to date.
func (p *preview) reach(ctx context.Context, roots []object.ID) (kustomizations, releases []object.ID) {
	p.defined = maps.Clone(p.selfApplied)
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
	for _, id := range p.releasesOutside(ctx, met) {
		releases = append(releases, id)
		met[id] = true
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
		// What moves to another set is defined there.
		if known := p.defined[o.ID]; known == nil || known.Manifest == nil {
			p.defined[o.ID] = o
		}
		if o.ID == id && o.Manifest != nil && o.Changes() && p.selfApplied[id] == nil {
			p.selfApplied[id] = new(*o)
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
