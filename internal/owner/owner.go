// Package owner is what the engine knows of the program that deploys a set: trueup itself, or another.
package owner

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/decide"
	"github.com/trueup-gitops/trueup/internal/desired"
	"github.com/trueup-gitops/trueup/internal/field"
	"github.com/trueup-gitops/trueup/internal/health"
	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/live"
	"github.com/trueup-gitops/trueup/internal/object"
)

// Fleet finds the sets of one kind of owner.
type Fleet interface {
	// List returns the sets as they are now. It may return some along with an error.
	List(ctx context.Context) ([]Set, error)
	// Serve keeps a daemon's roster up to date. It may return before ctx ends if the sets never change.
	Serve(ctx context.Context, roster Roster)
	// Close is called once no set of the fleet is at work any more.
	Close()
}

// ErrNone means that a selector or a glob matches nothing, which is a fault only if no fleet has a set.
var ErrNone = errors.New("there is nothing to guard")

// None returns err, marked as ErrNone.
func None(err error) error { return none{err} }

type none struct{ error }

func (n none) Is(target error) bool { return target == ErrNone || errors.Is(n.error, target) }

// LabelSelector returns the selector that a flag's value stands for, in which * means all.
func LabelSelector(flag string) string {
	if flag == "*" {
		return ""
	}
	return flag
}

// Roster is the sets that a daemon serves.
type Roster interface {
	Add(Set)
	Remove(Set)
	// Listed says that the fleet's first sets have all been added.
	Listed()
}

// Set is one set of objects, as the engine is given it.
type Set interface {
	Provider
	Owner
}

// Provider says what should exist. It never runs a pass.
type Provider interface {
	// Current fails only if no pass is possible, not even over an earlier revision. Calls never overlap.
	Current(ctx context.Context) (Offer, error)
	// Follow calls changed whenever a pass is due, until ctx ends.
	Follow(ctx context.Context, changed func())
}

// Offer is the desired state now.
type Offer struct {
	// Snapshot is nil if there is nothing to do, or the revision is broken.
	Snapshot   *desired.Snapshot
	Revision   string
	Authorship object.Authorship
	// Fault is what is wrong with the revision, or with the way to it.
	Fault    error
	Warnings []string
	// Unverified says why values cannot be compared, and Unguarded why nothing is corrected.
	Unverified, Unguarded string
	// Waiting says why the newest revision is not offered yet, though nothing is wrong with it.
	Waiting string
	// Idle is set if there is nothing to guard either, and Abandoned if that is because the set has left its group.
	Idle, Abandoned bool
	// After is for a preview. It names what will have been deployed before this revision is, or is "".
	After string
	// AskAgainAt, if set, is when the answer may differ though nothing has changed.
	AskAgainAt time.Time
}

// Owner says who writes the objects, and whether a write by trueup is safe now.
type Owner interface {
	Identity() Identity
	// Inventory is what is remembered of the objects, in the cluster or only in memory.
	Inventory() *inventory.Inventory
	// LastVerdict is the owner's state as last seen. It can rule a write out, but never in.
	LastVerdict() decide.Verdict
	// Clear judges one correction, uncached. The object must have been read before, and must be written with the UID
	// and resourceVersion of that read: then either the check sees the owner's run, or the write fails.
	Clear(ctx context.Context, intent Intent) (decide.Verdict, error)
	// Rival tells who else has marked an object as theirs. manifest is nil if the object has left the set.
	Rival(id object.ID, meta object.Meta, manifest *object.Manifest) Rival
	// PauseCarrier returns the object whose annotation pauses the whole set, which may be nil.
	PauseCarrier() (cluster.Ref, *unstructured.Unstructured)
	// Refresh reads that object again.
	Refresh(ctx context.Context) error
}

// Identity is what never changes about a set.
type Identity struct {
	Name string
	// Program names the owner in messages.
	Program string
	// Selector matches the set's objects. View matches those and more, so that sets can share watches.
	Selector string
	View     live.View
	// Creates is set if trueup may create an object that is missing.
	Creates bool
	// IgnoreField names the owner's own setting for fields that are no drift, or is "".
	IgnoreField string
}

// Intent is a correction that trueup is about to make.
type Intent struct {
	Snapshot *desired.Snapshot
	Manifest *object.Manifest
	// Seen is nil if the object is to be created.
	Seen    *live.Sighting
	Creates bool
	// ReadAt is a time by which the object had been read.
	ReadAt time.Time
}

// Rival is another program or set that claims an object, and the marks by which it does.
type Rival struct {
	Name  string
	Marks []field.Path
}

// Deployer is an owner for which trueup itself deploys and prunes.
type Deployer interface {
	// Revisit returns the snapshot of an earlier revision, or nil if there is no history.
	Revisit(ctx context.Context, revision string) (*desired.Snapshot, error)
	// Recall returns the snapshot of an earlier deploy, just as that was, or says why it cannot.
	Recall(ctx context.Context, then inventory.Rendering) (*desired.Snapshot, error)
	// Remember stores what a chart generated for the snapshot. It fails with inventory.ErrOutdated if another run was first.
	Remember(ctx context.Context, snap *desired.Snapshot) error
	// Forget deletes that, once the set has no objects left.
	Forget(ctx context.Context) error
	// Labelled reports whether an object has the set's labels.
	Labelled(meta object.Meta) bool
}

// Holder is an owner that an annotation keeps off one object.
type Holder interface {
	HoldKey() string
	Holding(id object.ID) decide.Holding
	// HoldWarning says what harm a hold of this object may do, or "". It may make requests.
	HoldWarning(ctx context.Context, id object.ID) string
	// NoteHold tells of an object as it was read or written, for where no watch does. seen is nil if it is gone.
	NoteHold(id object.ID, seen *live.Sighting)
	// HoldNotice says what a pause of this object amounts to.
	HoldNotice(seen *live.Sighting) string
	// KeepSetPause keeps the owner from ending the pause of the whole set, and says what that pause does not cover.
	KeepSetPause(ctx context.Context, mayWrite bool) (caveat string, err error)
}

// Observer is a fleet that is told what the watches see. A Sighting is nil if the object is gone.
type Observer interface {
	Saw(view live.View, id object.ID, seen *live.Sighting)
}

// Delegate is an owner that can be asked to run.
type Delegate interface {
	// Request never blocks. Requests are sent by Follow, or else by Flush.
	Request()
	Flush(ctx context.Context) error
	// Corrected tells of a correction, which may be what the owner's last run failed on.
	Corrected()
}

// Dropper is an owner that may drop an object just as trueup creates it again. No precondition can prevent that.
type Dropper interface {
	// Wants returns the manifest that the owner has for the object now, or nil. It is asked after the create, uncached.
	Wants(ctx context.Context, intent Intent) (*object.Manifest, error)
}

// Parent is an owner that is an object itself, which other systems' alerts are about.
type Parent interface {
	Reference() (parent *corev1.ObjectReference, revision string)
}

// HealthChecker is an owner that has health rules of its own, which win over the user's.
type HealthChecker interface {
	HealthChecks() []health.Spec
}

// Sibling is a Deployer whose set is one of a group.
type Sibling interface {
	// Client acts as the set's own user.
	Client() *cluster.Client
	// Transfer judges an object that the set wants, and that another has marked as theirs.
	Transfer(ctx context.Context, id object.ID, meta object.Meta, deployment bool) decide.Transfer
	// Whereabouts judges the objects that the set has dropped. It takes those out of the inventory that another set has applied.
	Whereabouts(ctx context.Context, dropped []object.ID) decide.Whereabouts
	// NotePass tells how a pass has ended. NoteHealth tells of a change of Unready after that. Neither blocks.
	NotePass(Outcome)
	NoteHealth(unready string)
}

// Outcome is how a pass has left a set.
type Outcome struct {
	// Deployed is set if every object has the revision that was offered, and Tidy if the set has no others left.
	Deployed, Tidy bool
	// Pinned is set if a pin has chosen the revision, and no rollout of that is under way.
	Pinned bool
	// Waiting and Fault say why not, if they are not "".
	Waiting, Fault string
	// Unready names an object that is not ready, or is "".
	Unready string
}
