package inventory

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/trueup-gitops/trueup/internal/object"
)

// Rendering names the manifests of one deploy, and says how to make them again.
type Rendering struct {
	Revision string `json:"revision,omitempty"`
	Identity
	Origin
	Recipe Recipe `json:"recipe,omitzero"`
}

// Recipe is what it takes to render a revision again, besides its source. It is zero in the inventories of earlier releases.
type Recipe struct {
	// Digest covers the manifests that a rollback restores, which are all but those of hooks and Jobs.
	Digest string `json:"digest,omitempty"`
	// Release and Upgrade are what a chart's templates saw.
	Release int  `json:"release,omitempty"`
	Upgrade bool `json:"upgrade,omitempty"`
	// Set is the name under which a sets file listed it, and Listing the revision of that file's source.
	Set     string `json:"set,omitempty"`
	Listing string `json:"listing,omitempty"`
}

// Rendering returns that of the revision in force.
func (r Revisions) Rendering() Rendering {
	return Rendering{Revision: r.Revision, Identity: r.Identity, Origin: r.Origin, Recipe: r.Recipe}
}

// Fetchable returns the name under which a source can fetch a revision again. A checkout names its own after the files.
func Fetchable(revision, commit string) string {
	if commit == "" || strings.HasSuffix(revision, commit) {
		return revision
	}
	return "sha1:" + commit
}

// Name returns the revision as people know it. For a chart that a sets file lists, it has that file's commit too.
func (r Rendering) Name() string {
	name := Fetchable(r.Revision, r.Commit)
	if r.Commit == "" && strings.Contains(r.Recipe.Listing, "sha1:") {
		name += " as listed at " + r.Recipe.Listing
	}
	return name
}

// Pin holds a set's next revision back. Only a transaction changes it.
// A set may be rolled back and frozen at once, so that the end of a freeze does not end the rollback.
type Pin struct {
	Rollback Rollback `json:"rollback,omitzero"`
	Freeze   Freeze   `json:"freeze,omitzero"`
	// Holds is the revision that waits, and Why says for what. Runs note both.
	Holds string `json:"holds,omitempty"`
	Why   string `json:"why,omitempty"`
	// Told is set once a run has told the team of the pin.
	Told bool `json:"told,omitempty"`
}

// Order says who has pinned a set.
type Order struct {
	Since  time.Time `json:"since,omitzero"`
	By     string    `json:"by,omitempty"`
	Reason string    `json:"reason,omitempty"`
}

// Rollback puts an earlier deploy in the place of From.
type Rollback struct {
	Order
	To   Rendering `json:"to"`
	From Rendering `json:"from"`
	// Failure says why To cannot be deployed. FailedWith has the inputs of the newest revision at that time.
	Failure    string `json:"failure,omitempty"`
	FailedWith string `json:"failedWith,omitempty"`
}

// Freeze keeps the revision in force. Until is zero for one that has no end.
type Freeze struct {
	Order
	Until time.Time `json:"until,omitzero"`
}

// IsSet reports whether the order was given.
func (o Order) IsSet() bool { return !o.Since.IsZero() }

// IsSet reports whether there is a pin.
func (p Pin) IsSet() bool { return p.Rollback.IsSet() || p.Freeze.IsSet() }

// At returns the pin without a freeze that has run out.
func (p Pin) At(now time.Time) Pin {
	if until := p.Freeze.Until; !until.IsZero() && !until.After(now) {
		p.Freeze = Freeze{}
	}
	if !p.IsSet() {
		return Pin{}
	}
	return p
}

// Key tells one pin from another, whatever runs have noted of it. It is "" for none.
func (p Pin) Key() string {
	if !p.IsSet() {
		return ""
	}
	return object.Digest([]any{p.Rollback.Order, p.Rollback.To, p.Freeze})
}

// IsRestored reports whether the rollback has come into force.
func (r Rollback) IsRestored(inForce Revisions) bool {
	return r.IsSet() && inForce.Restored && inForce.Content == r.To.Content
}

func (p Pin) String() string {
	var parts []string
	if p.Rollback.IsSet() {
		parts = append(parts, "rolled back to "+p.Rollback.To.Name()+p.Rollback.attribution())
	}
	if until := p.Freeze.Until; !until.IsZero() {
		parts = append(parts, "frozen until "+until.UTC().Format(time.RFC3339)+p.Freeze.attribution())
	} else if p.Freeze.IsSet() {
		parts = append(parts, "frozen"+p.Freeze.attribution())
	}
	return strings.Join(parts, ", and ")
}

func (o Order) attribution() (text string) {
	if o.By != "" {
		text = " by " + o.By
	}
	if o.Reason != "" {
		text += " (" + o.Reason + ")"
	}
	return text
}

// PinSummary is a pin as reports have it. reconcile.Pin is its public form, and describes the fields.
type PinSummary struct {
	RolledBackTo string    `json:"rolledBackTo,omitempty"`
	Frozen       bool      `json:"frozen,omitempty"`
	Until        time.Time `json:"until,omitzero"`
	Since        time.Time `json:"since"`
	By           string    `json:"by,omitempty"`
	Reason       string    `json:"reason,omitempty"`
	Holds        string    `json:"holds,omitempty"`
	Failure      string    `json:"failure,omitempty"`
}

// Summary leaves out the digests.
func (p Pin) Summary() PinSummary {
	order := cmp.Or(p.Rollback.Order, p.Freeze.Order)
	return PinSummary{
		RolledBackTo: p.Rollback.To.Name(), Frozen: p.Freeze.IsSet(), Until: p.Freeze.Until, Since: order.Since, By: order.By, Reason: order.Reason,
		Holds: p.Holds, Failure: p.Rollback.Failure,
	}
}

// ErrRepinned means that somebody has pinned or resumed the set since the pass began.
var ErrRepinned = errors.New("the set has just been pinned or resumed, so the rest of this rollout is not deployed; see trueup status")

// PinChange is an entry in the log of a set's pins.
type PinChange struct {
	Kind PinChangeKind `json:"kind"`
	Order
	// Revision is the one that a rollback goes to, or that has mended it.
	Revision string    `json:"revision,omitempty"`
	Until    time.Time `json:"until,omitzero"`
}

// PinChangeKind says what has happened to a pin.
type PinChangeKind string

// The kinds. Ended is for a pin that nobody has resumed.
const (
	RolledBack PinChangeKind = "rollback"
	Frozen     PinChangeKind = "freeze"
	Resumed    PinChangeKind = "resume"
	Ended      PinChangeKind = "end"
)

const keptPinChanges = 30

// pinning is what only a transaction changes, so that it is never merged.
type pinning struct {
	Pin        Pin         `json:"pin,omitzero"`
	PinChanges []PinChange `json:"pinChanges,omitempty"`
}

// Pin returns the set's pin, which may be a freeze that has run out.
func (inv *Inventory) Pin() Pin { return inv.pinning().Pin }

// PinChanges returns the last changes of the pin, the oldest first.
func (inv *Inventory) PinChanges() []PinChange { return inv.pinning().PinChanges }

func (inv *Inventory) pinning() pinning {
	inv.mu.RLock()
	defer inv.mu.RUnlock()
	return inv.current.pinning
}

// Pin is as Inventory.Pin.
func (d *Draft) Pin() Pin { return d.pinning.Pin }

// History is as Inventory.History.
func (d *Draft) History() []Deploy { return d.inventory.History() }

// SetPin has the pin stored at once, if it differs, and logs these changes.
func (d *Draft) SetPin(pin Pin, changes ...PinChange) {
	if pin == d.pinning.Pin {
		return
	}
	log := slices.Concat(d.pinning.PinChanges, changes)
	d.pinning = pinning{Pin: pin, PinChanges: lastOf(log, keptPinChanges)}
	d.StoreNow()
}
