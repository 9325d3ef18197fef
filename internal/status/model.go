package status

import (
	"time"

	"github.com/trueup-gitops/trueup/internal/group/record"
	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/scan"
)

// Set is one set of objects.
type Set struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// Owner is "" for a set that trueup deploys. Beside Flux and Helm it is Kustomization, HelmRelease or Helm release.
	Owner string `json:"-"`
	// Group is set if a sets file lists the set, or has done so until it was Abandoned. Current is the last commit of that
	// file's source at which the set was deployed in full, which may be later than the one that last changed it.
	Group     string `json:"group,omitempty"`
	Abandoned bool   `json:"abandoned,omitempty"`
	Current   string `json:"current,omitempty"`
	// OwnSource is set if it comes from another source than that file.
	OwnSource bool     `json:"ownSource,omitempty"`
	DependsOn []string `json:"dependsOn,omitempty"`
	inventory.Origin
	// Revision is the last one that reached all objects, or until one has, the first.
	Revision string `json:"revision"`
	// Unfinished is set while a rollout has begun, and has not come to its end.
	Unfinished bool `json:"unfinished,omitempty"`
	// Deployed is when a deployment last changed the set's objects.
	Deployed time.Time `json:"deployed,omitzero"`
	Waiting  *Waiting  `json:"waiting,omitempty"`
	// Pin is nil unless the set is rolled back or frozen.
	Pin *Pin `json:"pin,omitempty"`
	// Recorded is when a run last wrote the inventory.
	Recorded time.Time `json:"recorded,omitzero"`

	Objects int `json:"objects"`
	Ready   int `json:"ready"`
	// Unknown has the objects whose status says nothing that trueup understands. They do not count as ready.
	Unknown []scan.Target `json:"unknown,omitempty"`
	Drifted int           `json:"drifted"`
	// Unchecked counts the objects that were written since they last matched, of which only a pass can tell more.
	Unchecked int         `json:"unchecked"`
	Pauses    []Pause     `json:"pauses"`
	Attention []Attention `json:"attention"`
	// Waves is empty unless the set has several.
	Waves []Wave `json:"waves,omitempty"`
	// Images are those that its objects name, other than hooks and what is hidden.
	Images []string `json:"images,omitempty"`
	// Deploys has the newest first.
	Deploys []inventory.Deploy `json:"deploys"`
	// Refused is known for as long as the cluster keeps the Event.
	Refused *Refusal `json:"refused,omitempty"`
	// Error says why the inventory cannot be read.
	Error string `json:"error,omitempty"`

	// Failures says why the last pass has failed. Unguarded and Unverified are as in a report.
	Failures              []string `json:"-"`
	Unguarded, Unverified string   `json:"-"`
	// Restored is set if a rollback has put the revision in force.
	Restored bool `json:"-"`
	// Unjudged counts the objects that could not be read.
	Unjudged int `json:"-"`
	// Untouched counts those that no controller has shown to have seen.
	Untouched int `json:"-"`
	// InGroup is what its group has on record of it.
	InGroup  record.Set `json:"-"`
	Obstacle *Obstacle  `json:"-"`

	log log
	// undeployed is set if it has no inventory yet.
	undeployed bool
}

// Obstacle is a failure elsewhere in a set's group, which keeps a commit from the set.
type Obstacle struct {
	Commit, Reason string
	// LastGood is set if it is the sets file that has failed. It is the revision of the file in force.
	LastGood string
}

// Pin is a rollback, a freeze or both.
type Pin struct {
	inventory.PinSummary
	// Pending is set until a run has begun to deploy the rollback.
	Pending bool `json:"pending,omitempty"`
	// Text says in words who has pinned the set to what.
	Text string `json:"-"`
	// To is the commit that a rollback goes to, or "".
	To string `json:"-"`
}

// Waiting is a revision that has not reached all objects.
type Waiting struct {
	Revision string    `json:"revision"`
	Commit   string    `json:"commit,omitempty"`
	Since    time.Time `json:"since,omitzero"`
	// Objects counts those that are held back, and Reason says why the first is.
	Objects int    `json:"objects"`
	Reason  string `json:"reason"`
	// Failed is set if it is an error that holds the revision back.
	Failed bool `json:"failed,omitempty"`
}

// Attention is an object that needs it.
type Attention struct {
	scan.Target
	Problems []string `json:"problems"`
	// Unready is set if the first problem is that the object is not ready.
	Unready bool `json:"unready,omitempty"`
	// Failed is set if it will not become ready either.
	Failed bool `json:"failed,omitempty"`
	Fight  bool `json:"-"`
	// Held says why the newest revision has not reached it, or is "".
	Held string `json:"-"`
	// Drifted is set if it differs from its manifest. Edits says who has changed which fields, if that is known.
	Drifted bool         `json:"drifted,omitempty"`
	Edits   []scan.Write `json:"edits,omitempty"`
}

// Wave is one step of a set's rollout.
type Wave struct {
	Phase object.Phase `json:"phase"`
	Wave  int          `json:"wave"`
	// Objects counts them all, Held those that the newest revision has yet to reach, and Unready those that are not ready.
	Objects int `json:"objects"`
	Held    int `json:"held,omitempty"`
	Unready int `json:"unready,omitempty"`
	// First names the first few.
	First []string `json:"first"`
}
