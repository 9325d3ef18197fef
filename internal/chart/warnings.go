package chart

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/trueup-gitops/trueup/internal/generated"
	"github.com/trueup-gitops/trueup/internal/list"
	"github.com/trueup-gitops/trueup/internal/object"
)

// warnings says where a generated value is not what Helm would make of the chart.
func (r *rendering) warnings(run pinned) []string {
	const remedy = "run with --once --regenerate %[1]s"
	return slices.Concat(
		byObject(run.New, "%s: under Helm %s differs from one render to the next; trueup generates it once, and keeps it"),
		byObject(run.Outdated, "%s: %s keeps its generated value, though the chart now asks for another length or kind; for a new one, "+remedy),
		byObject(run.Unverified, "%s: %s keeps its live text, which cannot be checked against the source; if this run changes what it is made from, "+remedy),
		byObject(r.rotated(run), "%s: the chart has found %s and would generate it anew, but it stays; to rotate it, "+remedy),
	)
}

// rotated returns the places that a new revision fills anew in an object that it has read back. A chart may have a value
// to ask for that.
func (r *rendering) rotated(run pinned) (places []generated.Place) {
	if run.Record.Output == r.Past.Memory.Output || len(r.Past.Regenerate) > 0 {
		return nil
	}
	for _, value := range run.Record.Values {
		places = append(places, list.Where(value.Places, func(place generated.Place) bool {
			return generated.HasDataKeys(place.Object) && r.cluster.named[place.Object] && r.wasFound(run, place.Object) && !slices.Contains(run.New, place)
		})...)
	}
	return places
}

// byObject returns one message for each object. format takes the object, and its fields.
func byObject(places []generated.Place, format string) (messages []string) {
	fields := map[object.ID][]string{}
	for _, place := range list.Where(places, func(place generated.Place) bool { return !place.Checksum && place.Field != "" }) {
		fields[place.Object] = append(fields[place.Object], place.Field)
	}
	for _, id := range slices.SortedFunc(maps.Keys(fields), object.Compare) {
		if !strings.Contains(id.Name, "*") { // A generated name shows by itself.
			messages = append(messages, fmt.Sprintf(format, id.Kind+"/"+id.Name, object.Few(slices.Compact(slices.Sorted(slices.Values(fields[id]))))))
		}
	}
	return messages
}
