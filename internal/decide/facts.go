// Package decide says what happens to an object. Its functions take facts, memory and the time, and return an
// outcome. They do no I/O and read no clock.
package decide

import (
	"time"

	"github.com/trueup-gitops/trueup/drift"
)

// Facts is what is known of one object, once it is screened and planned.
type Facts struct {
	Settings
	Screening Screening
	Exists    bool
	// Deployment is set if the manifest has yet to be applied. Any other difference is drift.
	Deployment bool

	// Err is why the object could not be read or planned.
	Err        error
	Difference Difference
	// Edited is set if the plan takes something from another manager, or the object is missing.
	Edited bool
	// Ahead is set if the object is guarded at an earlier revision, and it was trueup that wrote what differs.
	Ahead bool
	// Cached is set if the plan is from an earlier look at the same state of the object.
	Cached bool
	// Replaces is set if the plan deletes the object, and JustPlanned if nothing has been waited for since it was made.
	Replaces, JustPlanned bool
	// Withheld says why the rollout does not allow the deployment now.
	Withheld string
	// Obstacle says why the plan cannot be carried out, and Unguarded why none can be made.
	Obstacle, Unguarded string
	// Advice says what to do about the changes of managers that are only reported.
	Advice string
	// Awaits names what must be written before the server can validate the object.
	Awaits string
	// Committed is set once a takeover has been written, whose apply must follow.
	Committed    bool
	DriftedSince time.Time

	Pause, SetPause Pause
	Hold            HoldFacts
	// LastVerdict is the owner's state as last seen.
	LastVerdict Verdict

	// Owner and Policy cost a request, and are nil until an outcome has asked for them.
	Owner  *Answer[Verdict]
	Policy *Answer[drift.Decision]
}

// Settings are the facts that hold for a whole set.
type Settings struct {
	DryRun bool
	// Continuous is set under a daemon, which can look again later.
	Continuous bool
	// MayAnnotate is set if pause and hold annotations may be written.
	MayAnnotate bool
	MaxPause    time.Duration
}

// Difference is how an object differs from its manifest.
type Difference int

// The differences.
const (
	Same Difference = iota
	InOwnership
	InValues
)

// Answer is the result of a question, and when it came.
type Answer[T any] struct {
	Value T
	Err   error
	At    time.Time
}

// Status is the state of an object's owner, as far as a write by trueup is concerned.
type Status int

const (
	// Clear means that a write is safe.
	Clear Status = iota
	// Reserved means that only ownership may move, and the owner is to do the rest.
	Reserved
	// Failing means that the owner's last run failed, so that a difference may be a change that it has yet to deploy.
	Failing
	// Blocked means that the owner can apply nothing, and that trueup must not either.
	Blocked
	// ReportOnly means that the owner wants drift reported, and not corrected.
	ReportOnly
	// Busy means that the owner is mid-run, or about to run.
	Busy
	// Suspended means that nothing is to be corrected, though pauses go on.
	Suspended
	// Withdrawn means that the object is none of trueup's business.
	Withdrawn
)

// Verdict is a Status and the reason for it.
type Verdict struct {
	Status Status
	Reason string
}

// Because returns the verdict of this status.
func (s Status) Because(reason string) Verdict { return Verdict{Status: s, Reason: reason} }

// Halts reports whether the owner's state forbids even judging whether a difference is drift.
func (v Verdict) Halts() bool {
	return v.Status == Busy || v.Status == Suspended || v.Status == Withdrawn
}

// HasFailed reports whether the owner's last run has ended in an error.
func (v Verdict) HasFailed() bool { return v.Status == Failing || v.Status == Blocked }

// Memory is what a process remembers of an object from one decision to the next.
type Memory struct {
	Fight Fight
	// HoldEnd is when a hold on the owner ends, unless a pause or a new judgement says otherwise.
	HoldEnd time.Time
	// Paused is set while any pause covers the object.
	Paused bool
}

// covering returns the pause that lasts longest.
func (f Facts) covering() Pause { return Longer(f.Pause, f.SetPause) }
