package report

import (
	"slices"

	"github.com/trueup-gitops/trueup/internal/object"
)

// Folded returns the entry with the desired values of its fields encoded, in a tenth of the memory. A first deploy
// holds the whole manifest of every object there, until the pass has ended.
func (e Entry) Folded() Entry {
	if e.folded != nil || len(e.Fields) == 0 {
		return e
	}
	e.Fields = slices.Clone(e.Fields)
	values := make([]any, len(e.Fields))
	for i := range e.Fields {
		values[i] = e.Fields[i].Desired
		e.Fields[i].Desired = nil
	}
	content := map[string]any{"values": values}
	e.folded = new(object.Freeze(content, object.JSON(content)))
	return e
}

// Unfolded returns the entry as it was before Folded.
func (e Entry) Unfolded() Entry {
	if e.folded == nil {
		return e
	}
	values, _ := e.folded.Thaw()["values"].([]any)
	e.folded = nil
	e.Fields = slices.Clone(e.Fields)
	for i := range e.Fields {
		e.Fields[i].Desired = values[i]
	}
	return e
}
