// Package apply plans one object and carries the plan out. A preview prints the very plan that a pass executes,
// so the two cannot disagree.
package apply

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/trueup-gitops/trueup/internal/admission"
	"github.com/trueup-gitops/trueup/internal/apierror"
	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/decide"
	"github.com/trueup-gitops/trueup/internal/field"
	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/ownership"
	"github.com/trueup-gitops/trueup/internal/redact"
	"github.com/trueup-gitops/trueup/internal/secrecy"
)

// Planner plans and writes the objects of one set.
type Planner struct {
	Cluster *cluster.Client
	Rules   ownership.Rules
	// Labels mark the set's objects.
	Labels map[string]string

	ReportConflicts bool
	Recreate        bool
	DropUnknown     bool
	// Principal is nil if trueup writes for itself.
	Principal *Principal
}

// Request is one object to plan.
type Request struct {
	Manifest *object.Manifest
	// Live is nil if the object does not exist.
	Live *unstructured.Unstructured
	// State is the digest of Live that its Sighting has.
	State  string
	Ignore Ignore
	// Admitted is what admission did to the last write.
	Admitted []inventory.Admitted
	// Mutators says whether what did that is still in force.
	Mutators *admission.Mutators
	// Deployment is set if the manifest changed since it was last applied.
	Deployment bool
	// Pinned is set if the set is rolled back or frozen.
	Pinned bool
	// Anew is set if the live object is an earlier run of a hook or a Job, which is to make way for the next.
	Anew    bool
	History History
	// Autoscaled is set if the manifest leaves its replicas to an autoscaler, and Targeted if one names it at all.
	Autoscaled, Targeted bool
	// FromEarlier is set if trueup may have created the object from a manifest that its principal had already replaced.
	FromEarlier bool
	// Disown lists a previous owner's marks, to be removed.
	Disown []field.Path
	// OnSimulation, unless nil, is called before each further dry run that a takeover needs.
	OnSimulation func()
}

// Action is what a plan does.
type Action int

// The actions. Reassign changes who owns fields, and no value.
const (
	None Action = iota
	Create
	Update
	Reassign
	Recreate
)

// Change is a field that the plan changes, and who last wrote it.
type Change struct {
	field.Change
	Manager string
	Time    time.Time
	// Incidental changes are defaults or admission's additions: they come with a write but never cause one.
	Incidental bool
}

// Plan is what it takes to make one object match its manifest.
type Plan struct {
	Action  Action
	Changes []Change
	// Restore is a JSON patch that brings back what the plan takes from other managers.
	Restore  json.RawMessage
	Others   []ownership.Other
	Ignored  []string
	Warnings []string
	// Memory is what to remember if Action is None.
	Memory inventory.Admission
	// Manager is whom the plan writes as.
	Manager string

	// The rest of these are set only for a tolerant principal.
	// Foreign has the managers that are not overridden, and whose changes the plan takes back. Leaves has those whose
	// changes it leaves for another plan.
	Foreign, Leaves []string
	// ForeignPointers has the JSON pointers of Foreign's changes.
	ForeignPointers []string
	// Obstacle says why the plan cannot be carried out, and Unguarded why none can be made.
	Obstacle, Unguarded string
	// IfLeft says what the difference does to the principal's next run.
	IfLeft string

	request Request
	labels  map[string]string
	ref     cluster.Ref
	meant   precondition
	// source is the manifest as it would be sent, and payload what is sent.
	source, payload object.Frozen
	ignored         []field.Path
	handover        ownership.Owners
	// patch, if set, is written in place of the handover and the apply.
	patch []patchOperation
	// permit allows the delete of a recreation.
	permit  decide.Permit
	secrets redact.Secrets
}

// TakesOver reports whether the plan moves fields from other managers.
func (p *Plan) TakesOver() bool { return p.handover != nil }

// ErrStale means that the object changed after it was read. Read it again and plan anew.
var ErrStale = errors.New("the object keeps changing while trueup writes it; look for another writer in its managedFields")

// planning is the state of one call of Plan.
type planning struct {
	*Planner
	Request
	plan     *Plan
	source   *unstructured.Unstructured
	owners   ownership.Owners
	takeover ownership.Takeover
	// collides is set if the server refuses the manifest without a takeover.
	collides bool
	scale    unownedScale
}

// Plan works out what would change, by dry-runs. It writes nothing.
func (p *Planner) Plan(ctx context.Context, request Request) (*Plan, error) {
	if p.Principal != nil && p.Principal.Tolerant {
		return p.planTolerantly(ctx, request)
	}
	return p.planAsAsked(ctx, request)
}

func (p *Planner) planAsAsked(ctx context.Context, request Request) (*Plan, error) {
	w, err := p.begin(request)
	if err != nil {
		return nil, err
	}
	ctx = cluster.WithWarnings(ctx, w.plan.warn)
	if request.Live == nil {
		err = w.planCreate(ctx)
	} else {
		err = w.planUpdate(ctx)
	}
	if err := w.tolerate(err); err != nil {
		return nil, w.plan.explain(err)
	}
	return w.plan, nil
}

func (p *Planner) begin(request Request) (*planning, error) {
	ref, err := p.Cluster.Ref(request.Manifest.ID, request.Manifest.Version)
	if err != nil {
		return nil, err
	}
	w, err := p.describe(request)
	w.plan.ref = ref
	return w, err
}

// describe gathers what is known of the object without the server.
func (p *Planner) describe(request Request) (w *planning, err error) {
	w = &planning{Planner: p, Request: request, source: labelled(request.Manifest, p.Labels), plan: &Plan{request: request, labels: p.Labels}}
	w.plan.request.Live = nil
	w.plan.request.OnSimulation = nil
	if request.Manifest.Sensitive {
		w.plan.secrets.AddObject(w.source.Object)
	}
	if request.Manifest.SecretKeys {
		for _, word := range secrecy.Long(secrecy.OwnWords(w.source)) {
			w.plan.secrets.Add(word)
		}
	}
	if request.Live != nil {
		w.plan.meant = precondition{uid: request.Live.GetUID(), version: request.Live.GetResourceVersion()}
		if request.Live.Object["status"] != nil {
			w.plan.meant.state = request.State
		}
		if request.Manifest.Sensitive {
			w.plan.secrets.AddObject(request.Live.Object)
		}
		w.owners, err = ownership.Of(request.Live)
	}
	w.Planner = p.actingFor(w.owners)
	w.plan.Manager = w.Rules.Self
	return w, err
}

// labelled returns a fresh copy of the manifest, with the set's labels too.
func labelled(manifest *object.Manifest, ofSet map[string]string) *unstructured.Unstructured {
	labels := map[string]string{}
	maps.Copy(labels, manifest.Labels)
	maps.Copy(labels, ofSet)
	u := manifest.Object()
	u.SetLabels(labels)
	return u
}

func (w *planning) planCreate(ctx context.Context) error {
	created, err := w.dryRun(ctx, w.source)
	if err != nil {
		return err
	}
	if created.GetResourceVersion() != "" {
		return ErrStale
	}
	w.plan.Action = Create
	w.refuseBareEndpoints()
	return w.seal(w.source)
}

func (w *planning) planUpdate(ctx context.Context) error {
	if len(w.owners) == 0 {
		if err := w.assumeFirstOwner(ctx); err != nil {
			return err
		}
	}
	if err := w.examineScale(ctx); err != nil {
		return err
	}
	payload := w.prepare()
	if w.Anew {
		return w.planAnew(ctx)
	}
	outcome, err := w.predict(ctx, payload)
	if provesImmutable(err) {
		if remedy := w.whyNotRecreate(); remedy != "" {
			return w.immutable(err, remedy)
		}
		return w.planRecreate(ctx)
	}
	if err != nil {
		return err
	}
	if w.staysHeadless(outcome) {
		if w.Deployment && w.whyNotRecreate() == "" {
			return w.planRecreate(ctx)
		}
		w.plan.warn("the Service stays headless though the source has no clusterIP: None; delete it to have it created with an address")
	}
	changes, unstable := w.classify(payload, outcome)
	if len(unstable) > 0 && !w.stillAdmitted(ctx) {
		changes = w.changes(payload, outcome)
		unstable = nil
	}
	if len(unstable) > 0 {
		w.plan.warnUnstable(w.Principal == nil)
	}
	w.plan.Action = w.actionFor(changes, outcome)
	if w.plan.Action == None {
		w.plan.Others = w.owners.Others(w.Rules.Self)
		w.plan.Memory = w.plan.admitted(w.source, w.Live, w.owners.Fields())
		w.noteZeroScale()
		return nil
	}
	if len(unstable) > 0 {
		if payload, outcome, err = w.preserve(ctx, payload, unstable); err != nil {
			return err
		}
		changes = w.changes(payload, outcome)
	}
	if err := errors.Join(w.checkConflicts(payload, changes), w.checkEvidence(payload, changes)); err != nil {
		return err
	}
	w.plan.Changes = changes
	w.plan.handover = outcome.handover
	w.plan.patch = outcome.patch
	w.judgeForPrincipal()
	w.refuseBareEndpoints()
	w.plan.Others = outcome.owners.Others(w.Rules.Self)
	if w.plan.Restore, err = w.restorePatch(changes, outcome.object); err != nil {
		return err
	}
	return w.seal(payload)
}

func (w *planning) actionFor(changes []Change, outcome *prediction) Action {
	switch {
	case slices.ContainsFunc(changes, func(c Change) bool { return !c.Incidental }):
		return Update
	case outcome.handover != nil && (w.Deployment || !outcome.onlyMigrates):
		return Reassign
	case w.Deployment && !sameLeaves(w.owners.AppliedBy(w.Rules.Self), outcome.owners.AppliedBy(w.Rules.Self)):
		// Without this write, a field that the source now sets would not go when the source drops it.
		return Reassign
	case w.Principal == nil && w.contact() == recordLost && w.owners.AppliedBy(w.Rules.Self).Empty():
		// Without this write, whoever restored the object would later pass for the set's former manager.
		return Reassign
	}
	return None
}

func sameLeaves(a, b *fieldpath.Set) bool { return a.Leaves().Equals(b.Leaves()) }

// templateGeneration is a counter that the server keeps on a DaemonSet, and ascribes to whoever created that.
var templateGeneration = field.Annotation("deprecated.daemonset.template.generation")

// changes lists the differences between the live object and the outcome.
func (w *planning) changes(payload *unstructured.Unstructured, outcome *prediction) []Change {
	shape := w.owners.Fields().Union(outcome.owners.Fields())
	own := w.owners.AppliedBy(w.Rules.Self)
	if outcome.handover != nil {
		own = outcome.handover.AppliedBy(w.Rules.Self)
	}
	var changes []Change
	for _, difference := range field.Diff(field.Content(w.Live.Object), field.Content(outcome.object.Object), shape) {
		if difference.Path.Equals(templateGeneration) {
			continue
		}
		change := attribute(difference, w.owners, w.Rules.Self)
		change.Incidental = change.Op != field.OpRemove && !sends(payload, change.Path) && !field.Touches(own, change.Path)
		changes = append(changes, change)
	}
	return changes
}

// sends reports whether the payload sets the field at path. The server makes a Secret's data of its stringData.
func sends(payload *unstructured.Unstructured, path field.Path) bool {
	inSecretData := field.HasPrefix(path, field.Named("data")) && payload.GetKind() == object.Secret.Kind
	if inSecretData && field.Has(payload.Object, slices.Concat(field.Named("stringData"), path[1:])) {
		return true
	}
	return field.Has(payload.Object, path)
}

func attribute(difference field.Change, owners ownership.Owners, self string) Change {
	change := Change{Change: difference}
	author, ok := owners.Author(change.Path, self)
	// A missing field has an author only as part of an atomic value that another wrote.
	if ok && (change.Op != field.OpAdd || author.Manager != self) {
		change.Manager = author.Manager
		change.Time = author.Time
	}
	return change
}

func (w *planning) seal(payload *unstructured.Unstructured) (err error) {
	if w.plan.source, err = freeze(w.source); err != nil || payload == w.source {
		w.plan.payload = w.plan.source
		return err
	}
	w.plan.payload, err = freeze(payload)
	return err
}

func freeze(u *unstructured.Unstructured) (object.Frozen, error) {
	encoded, err := json.Marshal(u.Object)
	return object.Freeze(u.Object, encoded), err
}

func (p *Plan) warn(warning string) {
	warning = p.secrets.Text(warning)
	if !slices.Contains(p.Warnings, warning) {
		p.Warnings = append(p.Warnings, warning)
		slices.Sort(p.Warnings) // The server finds faults in no fixed order.
	}
}

// explain turns the server's error into one that is safe to show.
func (p *Plan) explain(err error) error {
	if apierrors.IsConflict(err) || (p.meant.uid != "" && apierror.Is(err, apierror.Absent, apierror.Unserved, apierror.Replaced)) {
		return fmt.Errorf("%w: %w", ErrStale, p.secrets.Error(err))
	}
	return p.secrets.Error(err)
}
