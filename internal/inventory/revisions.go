package inventory

import (
	"cmp"
	"fmt"
	"reflect"
	"time"
)

// Revisions says where the set as a whole stands.
type Revisions struct {
	Revision string `json:"revision"`
	Identity
	// Earlier is the last revision that was applied in full, while the one in force is not.
	Earlier string `json:"earlier,omitempty"`
	// Underway is set until a run has either completed the revision in force or seen the server refuse part of it.
	Underway bool `json:"underway,omitempty"`
	// Installing is set until the set's first rollout is complete.
	Installing bool    `json:"installing,omitempty"`
	Release    Release `json:"release,omitzero"`
	Recipe     Recipe  `json:"recipe,omitzero"`
	// Restored is set if a rollback has put it in force, which has left out some of it.
	Restored bool `json:"restored,omitempty"`
	Origin
	// Time is when the revision came into force.
	Time time.Time `json:"time,omitzero"`
	// Former is where the set came from before, for as long as objects from there await pruning.
	Former Former `json:"former,omitzero"`
}

// Identity says what a revision rendered, whichever commit it came from. It is empty in the inventories of earlier releases.
type Identity struct {
	// Inputs is a digest of the files that were read, the values and the flags.
	// It covers neither the commit nor anything from the cluster. Beside Flux it stands for one of Flux's runs.
	Inputs string `json:"inputs,omitempty"`
	// Content is a digest of the manifests. Two revisions with the same content are one rollout.
	Content string `json:"content,omitempty"`
}

// Has reports whether a revision is the one in force. Only an inventory of an earlier release goes by its name.
func (r Revisions) Has(name string, identity Identity) bool {
	if r.Content == "" {
		return r.Revision == name
	}
	return r.Content == identity.Content
}

// IsUnfinished reports whether the rollout of the revision in force has not been completed.
func (r Revisions) IsUnfinished() bool { return r.Earlier != "" || r.Underway }

// Equal reports whether both say the same.
func (r Revisions) Equal(other Revisions) bool { return reflect.DeepEqual(r, other) }

// rollout tells one rollout from another.
func (r Revisions) rollout() string { return cmp.Or(r.Content, r.Revision) }

// Superseded returns the error of a run that finds another revision in force than its own.
func Superseded(stored Revisions) error {
	return fmt.Errorf("another run of this set has begun to apply revision %s; the rest, and pruning, is left to it", stored.Revision)
}
