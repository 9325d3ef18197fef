package proposal

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/trueup-gitops/trueup/internal/apierror"
	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/helm"
	"github.com/trueup-gitops/trueup/internal/list"
	"github.com/trueup-gitops/trueup/internal/object"
)

// settle works out what the sets do to each other, and reports whether that differs from the last time.
// A refusal stops its set until another set has brought what the object needs, as Flux then succeeds at a retry.
func (p *preview) settle(ctx context.Context) (changed bool) {
	sets := p.sorted()
	// The end of a refusal cannot be taken back, so it must rest on fates that are final.
	return p.decideFates(ctx, sets) || endRefusals(ctx, sets)
}

// decideFates reports whether any object's fate has changed. It goes by the fates that it last gave to other sets.
func (p *preview) decideFates(ctx context.Context, sets []*Set) (changed bool) {
	p.findObstacles(ctx, sets)
	before := map[*Object]Fate{}
	for _, set := range sets {
		for _, o := range set.Objects {
			before[o] = o.Fate
			o.Fate = Fate{}
		}
		set.withhold()
	}
	p.followMoves(ctx, sets)
	for o, fate := range before {
		changed = changed || o.Fate != fate
	}
	return changed
}

// withhold marks the changes that Flux does not get to make.
func (s *Set) withhold() {
	refused := list.Where(s.Objects, (*Object).isRefused)
	for _, o := range s.Objects {
		switch {
		case !o.isMeantToChange():
		case s.obstacle != "":
			o.Withheld = "not done, as " + s.obstacle
		case len(refused) == 0:
		case s.id.GroupKind() == object.Kustomization:
			o.Withheld = whyKustomizeStops(o, refused)
		default:
			o.Withheld = whyHelmStops(o, refused)
		}
	}
}

// whyKustomizeStops follows kustomize-controller. That applies definitions, then classes, then the rest, and dry-runs
// all objects of a stage before it writes any. It prunes last.
func whyKustomizeStops(o *Object, refused []*Object) string {
	stage := func(o *Object) object.Stage { return min(object.StageOf(o.ID.GroupKind()), object.StageClasses+1) }
	for _, other := range refused {
		if o.Manifest == nil || stage(other) <= stage(o) {
			return fmt.Sprintf("not done, as Flux fails on %s", other.ID)
		}
	}
	return ""
}

// whyHelmStops follows Helm. That writes what it can, unless it refuses the release at once, and deletes nothing.
func whyHelmStops(o *Object, refused []*Object) string {
	failure := fmt.Sprintf("Helm fails on %s", refused[0].ID)
	atOnce := slices.ContainsFunc(refused, (*Object).failsReleaseAtOnce)
	switch remedy := o.set.action.OnFailure; {
	case o.Manifest != nil && o.Manifest.InChartCRDs:
	case o.set.reinstalled != "" && o.Live != nil: // What the uninstall has deleted is gone.
	case atOnce, o.pruned, o.Hook != "" && !strings.Contains(o.Hook, "pre-"):
		return "not done, as " + failure
	case o.Hook != "":
	case remedy == helm.RollBack, remedy != helm.LeaveFailed && o.Live == nil:
		return "undone, as " + failure
	}
	return ""
}

// failsReleaseAtOnce reports whether Helm refuses the release for this object before it writes any.
func (o *Object) failsReleaseAtOnce() bool {
	return errors.Is(o.Err, cluster.ErrUnknownKind) || errors.Is(o.Err, errNotOwned)
}

// coming is what the merge brings that may end a refusal.
type coming struct {
	namespaces  map[string]*Object
	definitions map[schema.GroupKind]*Object
	// mayDefine names something that could bring kinds of which nothing is known.
	mayDefine string
}

// endRefusals estimates each refused object that the server may accept later, and reports whether there was any.
func endRefusals(ctx context.Context, sets []*Set) (ended bool) {
	c := coming{namespaces: map[string]*Object{}, definitions: map[schema.GroupKind]*Object{}}
	for _, set := range sets {
		for _, o := range set.Objects {
			c.note(o)
		}
		if set.keepsObjects && set.Unverified != "" && set.Fault == nil {
			c.mayDefine = set.Name
		}
	}
	for _, set := range sets {
		for _, o := range set.Objects {
			if o.isRefused() && o.planner != nil && c.endRefusal(ctx, o) {
				ended = ended || o.Err == nil
			}
		}
	}
	return ended
}

func (c *coming) note(o *Object) {
	if o.Manifest == nil || !o.Changes() {
		return
	}
	switch o.ID.GroupKind() {
	case object.Namespace:
		c.namespaces[o.ID.Name] = o
	case object.CRD:
		kind, _ := object.DefinedBy(o.Manifest.Object())
		c.definitions[kind] = o
	case object.HelmRelease:
		if o.Live == nil { // Its operator may install CRDs.
			c.mayDefine = o.ID.String()
		}
	}
}

func (c *coming) endRefusal(ctx context.Context, o *Object) bool {
	const estimated = "not validated by the server, as it depends on "
	definition, home := c.definitions[o.ID.GroupKind()], c.namespaces[o.ID.Namespace]
	switch {
	// Helm looks up the kinds of all its templates first.
	case definition != nil && (definition.set != o.set || o.set.id.GroupKind() == object.Kustomization || definition.Manifest.InChartCRDs):
		o.estimate(estimated + definition.ID.String())
	case home != nil && apierror.Of(o.Err).Namespace != "":
		o.estimate(estimated + home.ID.String())
	case o.Live != nil && (o.lost || o.replaced != "") && !o.planner.IsInvalid(ctx, o.request(), o.Err):
		o.estimate("")
	case errors.Is(o.Err, cluster.ErrUnknownKind) && c.mayDefine != "" && c.mayDefine != o.set.id.String() && !object.IsBuiltIn(o.ID.Group):
		o.estimate(estimated + "a kind that the cluster does not serve, and " + c.mayDefine + " may bring")
		o.set.doubt("the cluster does not serve the kind " + o.ID.Kind + " yet")
	default:
		return false
	}
	return true
}
