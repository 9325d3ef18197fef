// Package inventory remembers what a set applied, in Secrets. docs/inventory.md describes the format.
package inventory

import (
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/trueup-gitops/trueup/internal/object"
)

// Record is what is known of one object. The zero Record with an ID means "may have been created".
type Record struct {
	object.ID
	UID types.UID `json:"uid,omitempty"`
	// Manifest, State and Rules are digests, taken when the object last matched its manifest.
	Manifest string `json:"manifest,omitempty"`
	State    string `json:"state,omitempty"`
	Rules    string `json:"rules,omitempty"`
	// Deploying is set before a run applies a new manifest or prunes the object, so that no correction undoes that.
	Deploying bool `json:"deploying,omitempty"`
	// Protected is set if the manifest opted out of pruning.
	Protected bool `json:"protected,omitempty"`
	// Sensitive is set if the values must not be shown, even when the manifest is gone.
	Sensitive bool      `json:"sensitive,omitempty"`
	Admission Admission `json:"admission,omitzero"`
	// DriftedSince is when drift that is still there was first seen.
	DriftedSince time.Time `json:"driftedSince,omitzero"`
	// PausedUntil keeps a pause in force when the object that carried it is deleted.
	PausedUntil time.Time `json:"pausedUntil,omitzero"`
	PauseReason string    `json:"pauseReason,omitempty"`
	PausedUID   types.UID `json:"pausedUID,omitempty"`
}

// Admission is what the server made of the last write.
type Admission struct {
	Fields []Admitted `json:"fields,omitempty"`
	// Unstable is set if admission would not do the same again.
	Unstable bool `json:"unstable,omitempty"`
}

// Admitted is a field that came back different, with digests of both values. Returned is "" if it was dropped.
type Admitted struct {
	Path     string `json:"path"`
	Sent     string `json:"sent"`
	Returned string `json:"returned"`
}
