// Package health says whether an object is ready. Kubernetes' own kinds follow kstatus, except where that would report
// success too early or wait for ever. A custom resource follows a rule, or else the conventions. It does no I/O.
package health

import "time"

// FirstStatusTime is how long the controller of a new object gets to show that it has seen it.
const FirstStatusTime = 5 * time.Second

// State is how an object fares.
type State int

const (
	// Ready objects are available, or if they run to an end, have completed.
	Ready State = iota
	// Unknown objects have a status that says nothing that trueup understands. They are not waited for.
	Unknown
	// Dormant objects will not become ready by themselves, and are not waited for.
	Dormant
	// Suspended objects wait for somebody to start them. Only what must come after them waits too.
	Suspended
	// Progressing objects may yet become ready.
	Progressing
	// Failed objects will not become ready.
	Failed
)

// Health is a State and the reason for it.
type Health struct {
	State  State
	Reason string
	// Untouched is set if no controller has shown yet that it has seen the object. A new object may just be too young for that.
	Untouched bool
	// Class is the StorageClass of a claim that no Pod has asked for yet. The class may bind it only for a Pod.
	Class string
}

// Because returns the health of this state.
func (s State) Because(reason string) Health { return Health{State: s, Reason: reason} }

// IsUnready reports whether the object should be ready, and is not.
func (h Health) IsUnready() bool { return h.State >= Progressing }
