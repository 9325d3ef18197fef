package inventory

import "errors"

// Release is what a set's chart was rendered as. It is zero for any other source, and in the inventories of earlier trueups.
type Release struct {
	// Number is .Release.Revision.
	Number  int  `json:"number"`
	Upgrade bool `json:"upgrade,omitempty"`
	// Generated is set if the set has a record of generated values.
	Generated bool `json:"generated,omitempty"`
	// Values says of each values file whether it had content.
	Values map[string]bool `json:"values,omitempty"`
}

// NextRelease returns the release that a chart with these inputs is rendered as. The set must have a revision in force.
// A first rollout that is mended is still an installation, so that its install hooks run.
func (r Revisions) NextRelease(inputs string) Release {
	if r.Release.Number > 0 && r.Inputs == inputs {
		return Release{Number: r.Release.Number, Upgrade: r.Release.Upgrade}
	}
	return Release{Number: max(r.Release.Number, 1) + 1, Upgrade: !r.Installing}
}

// Basis is as much of an inventory as a chart's rendering depends on.
type Basis struct {
	Identity
	Release int
}

// Basis returns what a chart would be rendered on now.
func (r Revisions) Basis() Basis { return Basis{Identity: r.Identity, Release: r.Release.Number} }

// ErrOutdated means that a chart must be rendered again, as another run has deployed it meanwhile.
var ErrOutdated = errors.New("another run keeps deploying the chart while this one renders it")
