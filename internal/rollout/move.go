package rollout

import (
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/object"
)

// Verb is what a pass is to do next.
type Verb int

const (
	// End ends the pass.
	End Verb = iota
	// Observe reads hooks and Jobs from the server.
	Observe
	// Assess plans objects, and AssessRuns the next run of hooks and Jobs.
	Assess
	AssessRuns
	// Diagnose looks in the revision for what may end each refusal, and makes that the object's prerequisite.
	Diagnose
	// Validate plans objects whose prerequisite has been written.
	Validate
	// Retry plans refused objects again, until the server accepts one or a few seconds have passed.
	Retry
	// Check refuses a revision for what it would prune, or for lack of a place for its inventory.
	Check
	// Remember stores the values that a chart has generated.
	Remember
	// Store runs Change as a transaction on the inventory.
	Store
	// PutInForce has drift corrected against the revision from now on.
	PutInForce
	// Write carries plans out. With a Reason it makes no deployment, and only keeps up the objects' pauses.
	Write
	// Start plans a hook or a Job once more, and writes it, by Deadline.
	Start
	// Vacate waits until the earlier object under the name of a hook or a Job is gone.
	Vacate
	// Withhold reports objects as not written, for the Reason, and does nothing to them.
	Withhold
	// Wait waits at the Gate.
	Wait
	// Yield gives another run a moment to start the hooks and Jobs that it has claimed.
	Yield
	// Tidy deletes hooks, as their policies ask.
	Tidy
	// Prune deals with what has left the source. With a Reason it deletes nothing.
	Prune
)

// Move is one thing to do.
type Move struct {
	Do     Verb
	Tasks  []*Task
	Reason string
	// Gate is for Wait. Name tells it from the other gates of the revision.
	Gate Gate
	Name string
	// Change is for Store. It is given the time.
	Change func(*inventory.Draft, time.Time) error
	// Deadline is zero for none.
	Deadline time.Time
	// Late is set for a move that is to be made even though the pass's time is up.
	Late bool

	// then takes the results.
	then func(Results)
}

// Results is what came of a move.
type Results struct {
	// Found has what is new of any object.
	Found []Finding
	// Outcomes has one for each task of Write, Start and Withhold, in their order.
	Outcomes []Outcome
	// Err is an error that is no one object's. The pass has reported it.
	Err error
	// Cancelled is set once the process is shutting down.
	Cancelled bool

	// Open has the index of each way of a gate that is open. Else Shut says what the rollout waits for, and GateFailed is
	// set if that has failed, or is overdue.
	Open       []int
	Shut       string
	GateFailed bool
	// Ends has the hooks and Jobs that were seen to end.
	Ends []RunEnd

	// Unpruned is set if any object still awaits pruning.
	Unpruned bool
}

// RunEnd is how a hook or a Job ended.
type RunEnd struct {
	ID  object.ID
	UID types.UID
	// Failure is "" for a success.
	Failure string
}
