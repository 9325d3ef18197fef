// Package inventory remembers what a set applied. docs/reference/inventory.md describes the format. All I/O is a Store's.
package inventory

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/trueup-gitops/trueup/internal/object"
)

// Record is what is known of one object. The zero Record with an ID means "may have been created".
type Record struct {
	object.ID
	Applied
	// Deploying is set before a run applies a new manifest or prunes the object, so that no correction undoes that.
	Deploying bool `json:"deploying,omitempty"`
	// Protected is set if the manifest opted out of pruning.
	Protected bool `json:"protected,omitempty"`
	// Received is set if the object has come from another set.
	Received bool `json:"received,omitempty"`
	// FixMerged is a digest of a paused object when the source was found to have its edits.
	FixMerged string `json:"fixMerged,omitempty"`
	Place
	Run Run `json:"run,omitzero"`
	// DriftedSince is when drift that is still there was first seen.
	DriftedSince time.Time `json:"driftedSince,omitzero"`
	Pause
}

// Applied is the object when it last matched its manifest. Its parts hold only together.
type Applied struct {
	UID types.UID `json:"uid,omitempty"`
	// Manifest, State and Rules are digests.
	Manifest string `json:"manifest,omitempty"`
	State    string `json:"state,omitempty"`
	Rules    string `json:"rules,omitempty"`
	// Inherited is set if it matched under an earlier name of the set, whose labels it still has.
	Inherited bool `json:"inherited,omitempty"`
	// Secrecy covers whatever the object may hold. It rises before a write, and falls only after one.
	object.Secrecy
	Admission Admission `json:"admission,omitzero"`
}

// Place is where the manifest was last seen.
type Place struct {
	File string `json:"file,omitempty"`
	// Inputs are those of the last revision that had the manifest.
	Inputs string `json:"inputs,omitempty"`
	// Cluttered is set if that file had a document that is no manifest, too.
	Cluttered bool `json:"cluttered,omitempty"`
	// Hook is set if the object is one.
	Hook bool `json:"hook,omitempty"`
	Rank
}

// Rank is an object's place in the order of a rollout.
type Rank struct {
	// Phase is empty for object.Sync.
	Phase object.Phase `json:"phase,omitempty"`
	Wave  int          `json:"wave,omitempty"`
	// Depth is the length of its chain of dependencies.
	Depth int `json:"depth,omitempty"`
}

// Run is how far a hook or a Job has come. Only a transaction that is stored at once may change it.
type Run struct {
	// Rollout is what it runs for: the revision's content for a hook, and its own manifest's digest for a Job.
	// It stays after a success, so that a slower run of the same rollout does not start it again.
	Rollout string `json:"rollout,omitempty"`
	// Due has the phases in which it has yet to succeed.
	Due []object.Phase `json:"due,omitempty"`
	// Claim is set from just before its object is created until Started names that object.
	Claim Claim `json:"claim,omitzero"`
	// Started is the object that is running for the first phase that is due.
	Started types.UID `json:"started,omitempty"`
	// Spent is the object of an earlier try, whose result says nothing of the one that is due.
	Spent types.UID `json:"spent,omitempty"`
	// Failure is why the last try failed. Failures counts the tries that failed in a row, the last at FailedAt.
	Failure  string    `json:"failure,omitempty"`
	Failures int       `json:"failures,omitempty"`
	FailedAt time.Time `json:"failedAt,omitzero"`
	// FailedRollout is the content of the revision for whose failure a SyncFail hook was started.
	FailedRollout string `json:"failedRollout,omitempty"`
}

// IsZero reports whether nothing is on record.
func (r Run) IsZero() bool {
	return r.Rollout == "" && len(r.Due) == 0 && r.Spent == "" && r.Claim == Claim{} && r.FailedRollout == ""
}

// Claim keeps other runs from starting a hook or a Job.
type Claim struct {
	// By is a random name of the process.
	By    string    `json:"by,omitempty"`
	Until time.Time `json:"until,omitzero"`
	// Void is set once another rollout has begun. What the claim's holder creates does not count for that.
	Void bool `json:"void,omitempty"`
}

// Pause keeps a pause in force when the object that carried it is deleted, or a write drops its annotation by the way.
type Pause struct {
	PausedUntil time.Time `json:"pausedUntil,omitzero"`
	PauseReason string    `json:"pauseReason,omitempty"`
	PausedUID   types.UID `json:"pausedUID,omitempty"`
	// PausedContent is a digest of the object when it last had the annotation.
	PausedContent string `json:"pausedContent,omitempty"`
	// EndedPauses are the ends of pauses that were cut short. An old copy of the object must not bring one back.
	EndedPauses []time.Time `json:"endedPauses,omitempty"`
}

// Equal reports whether two records of a pause say the same.
func (p Pause) Equal(other Pause) bool {
	return p.PausedUntil.Equal(other.PausedUntil) && p.PauseReason == other.PauseReason && p.PausedUID == other.PausedUID &&
		p.PausedContent == other.PausedContent && slices.EqualFunc(p.EndedPauses, other.EndedPauses, time.Time.Equal)
}

// StandsAt reports whether the manifest is the one that this set last applied, and no run is about to replace it.
func (r Record) StandsAt(manifest *object.Manifest) bool {
	return r.Manifest == manifest.Digest && !r.Inherited && !r.Deploying
}

// Admission is what the server made of the last write.
type Admission struct {
	Fields []Admitted `json:"fields,omitempty"`
	// Unstable is set if admission would not do the same again.
	Unstable bool `json:"unstable,omitempty"`
	// Mutated is set if defaults and canonical spelling do not explain the fields.
	Mutated bool `json:"mutated,omitempty"`
	// Dropped has the fields that were left out as the schema lacked them. It may gain them at any time.
	Dropped []string `json:"dropped,omitempty"`
}

// Admitted is a field that came back different, with digests of both values. Returned is "" if it was dropped.
type Admitted struct {
	Path     string `json:"path"`
	Sent     string `json:"sent"`
	Returned string `json:"returned"`
}
