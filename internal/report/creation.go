package report

import (
	"slices"

	"github.com/trueup-gitops/trueup/drift"
	"github.com/trueup-gitops/trueup/internal/apply"
	"github.com/trueup-gitops/trueup/internal/object"
)

// creation stands for the fields of a new object. Their list takes ten times the memory, and a first deploy would
// hold one for every object until the pass has ended.
type creation struct {
	changes  func() []apply.Change
	manifest *object.Manifest
	hidden   object.Secrecy
}

// AllFields returns Fields, and for a new object all that it has.
func (e Entry) AllFields() []drift.Field {
	if c := e.creation; c != nil {
		return slices.Concat(e.Fields, shownFields(c.manifest, c.changes(), c.hidden))
	}
	return e.Fields
}

func (e *Entry) listCreation() {
	e.Fields = e.AllFields()
	e.creation = nil
}

// DropContent leaves out the fields and the manifest.
func (e *Entry) DropContent() {
	e.Fields = nil
	e.creation = nil
	e.Manifest = nil
}
