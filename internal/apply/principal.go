package apply

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/trueup-gitops/trueup/internal/apierror"
	"github.com/trueup-gitops/trueup/internal/field"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/ownership"
)

// Principal is another program, in whose name trueup writes. The planner then writes just what that program would,
// remembers nothing of admission, and leaves to it the fields that it alone owns.
type Principal struct {
	Name string
	// Manager, if set, picks the manager to write as from those that set the program's mark on the object.
	// The program then cleans nothing up, so what it wrote by Update is its own too.
	Manager func(markers ownership.Owners) string
	// Updates is set if the program writes by Update. What its manager applied is then trueup's own write.
	Updates bool
	// Unforced is set if its next run fails on a value that another manager has changed.
	Unforced bool
	// TakesIgnored is set if it takes ignored fields over. Leaving them would make its next run write.
	TakesIgnored bool
	// Tolerant is set if its manifests leave much to controllers, so that their changes are told from people's.
	Tolerant bool
	// Spares returns the fields of a kind that are neither corrected nor taken over.
	Spares func(schema.GroupKind) []field.Path
}

// actingFor returns the planner for an object with these owners.
func (p *Planner) actingFor(owners ownership.Owners) *Planner {
	if p.Principal == nil || p.Principal.Manager == nil {
		return p
	}
	markers := owners.At(field.Annotation(object.HelmNameKey)).Where(func(o ownership.Owner) bool { return !p.Rules.IsByHand(o) })
	acting := *p
	acting.Rules = p.Rules.As(p.Principal.Manager(markers))
	return &acting
}

// isForeseen reports whether the plan is for a deployment that the principal is to make, with none of trueup's care.
func (w *planning) isForeseen() bool { return w.Principal != nil && w.Deployment }

// IsSettled reports, without a dry run, that applying the manifest that the object was last applied from changes nothing.
func (p *Planner) IsSettled(manifest *object.Manifest, live *unstructured.Unstructured) bool {
	owners, err := ownership.Of(live)
	return err == nil && !slices.ContainsFunc(owners, p.Rules.Overrides) && explained(body(manifest.Object()), body(live))
}

// isPrincipals reports whether the value at path is what came of the principal's own write.
func (w *planning) isPrincipals(path field.Path) bool {
	owners := w.owners.At(path)
	own := owners.Where(w.Rules.IsOwn)
	if w.Principal.Updates && !slices.ContainsFunc(own, func(o ownership.Owner) bool { return !o.Is(w.Rules.Self) }) {
		return false
	}
	return len(own) > 0 && len(own) == len(owners)
}

// planTolerantly plans what people did to the object first. Only if there is none does it plan what others changed.
func (p *Planner) planTolerantly(ctx context.Context, request Request) (*Plan, error) {
	whole, err := p.planAsAsked(ctx, request)
	if err != nil {
		return whole, err
	}
	if len(whole.Foreign) == 0 || whole.Obstacle != "" {
		return whole, nil
	}
	if !whole.TakesOver() && !slices.ContainsFunc(whole.Changes, func(c Change) bool { return !c.Incidental && !slices.Contains(whole.Foreign, c.Manager) }) {
		return whole, nil
	}
	request.Ignore.Paths = slices.Clone(request.Ignore.Paths)
	for _, change := range whole.Changes {
		if slices.Contains(whole.Foreign, change.Manager) {
			request.Ignore.Paths = append(request.Ignore.Paths, change.Path.String())
		}
	}
	part, err := p.planAsAsked(ctx, request)
	if err != nil || part.Action == None {
		return whole, err
	}
	if len(part.Foreign) == 0 {
		part.Leaves = whole.Foreign
	}
	return part, nil
}

// judgeForPrincipal notes whose changes a plan takes back, and what they would do to the principal's next run.
func (w *planning) judgeForPrincipal() {
	if w.Principal == nil || !w.Principal.Tolerant {
		return
	}
	var conflicts []string
	for _, change := range w.plan.Changes {
		if change.Incidental || change.Manager == "" || change.Manager == w.Rules.Self {
			continue
		}
		if !slices.ContainsFunc(w.owners.At(change.Path), w.Rules.Overrides) {
			w.plan.Foreign = slices.Compact(slices.Sorted(slices.Values(append(w.plan.Foreign, change.Manager))))
			w.plan.ForeignPointers = append(w.plan.ForeignPointers, field.Pointer(w.Live.Object, change.Path))
		}
		atomic := field.InsideLeaf(w.owners.Fields(), change.Path) && field.Has(w.source.Object, change.Path[:len(change.Path)-1])
		if field.Has(w.source.Object, change.Path) || atomic {
			conflicts = append(conflicts, change.Path.String())
		}
	}
	switch {
	case w.collides:
		w.plan.IfLeft = "if this edit is left, the next helm upgrade fails, as it collides with the chart"
	case len(conflicts) > 0 && w.Principal.Unforced:
		w.plan.IfLeft = "if this edit is left, the next helm upgrade fails on a conflict in " + object.Few(conflicts) + ", unless it has --force-conflicts"
	default:
		return
	}
	w.plan.warn(w.plan.IfLeft)
}

// tolerate turns into a plan the errors that are a lasting state of a tolerant principal's object.
func (w *planning) tolerate(err error) error {
	if w.Principal == nil || !w.Principal.Tolerant {
		return err
	}
	var collision *collisionError
	switch {
	case errors.As(err, &collision):
		w.plan.Action = Update
		w.plan.Changes = w.changes(w.source, collision.outcome)
		w.plan.Obstacle = collision.remedy()
		w.judgeForPrincipal()
	case w.Principal.Updates && (isMisfit(err) || apierror.Is(err, apierror.Misfit)):
		w.plan.Unguarded = "it is not guarded, as server-side apply refuses its manifest: " + w.plan.explain(err).Error()
		w.plan.warn(w.plan.Unguarded)
	default:
		return err
	}
	return nil
}

// collisionError means that the manifest is refused because of fields that these managers added.
type collisionError struct {
	managers []string
	// outcome is the object if they were overridden.
	outcome *prediction
	refusal error
}

func (e *collisionError) remedy() string {
	return fmt.Sprintf("the source collides with fields of manager %s; add --override-manager=%s to take them back",
		strings.Join(e.managers, " and "), strings.Join(e.managers, " --override-manager="))
}

func (e *collisionError) Error() string { return e.remedy() + ": " + e.refusal.Error() }
func (e *collisionError) Unwrap() error { return e.refusal }
