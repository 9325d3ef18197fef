package decide

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/object"
)

// Limit is --max-prune. The zero Limit is none.
type Limit struct {
	text    string
	value   int
	percent bool
}

// ParseLimit reads a count, a percentage, or "" for no limit.
func ParseLimit(text string) (Limit, error) {
	if text == "" {
		return Limit{}, nil
	}
	number, percent := strings.CutSuffix(text, "%")
	value, err := strconv.Atoi(number)
	if err != nil || value < 0 || (percent && value > 100) {
		return Limit{}, fmt.Errorf("--max-prune %q must be a count such as 10, or a percentage of the set such as 25%%", text)
	}
	return Limit{text: text, value: value, percent: percent}, nil
}

func (l Limit) allows(count, of int) bool {
	if l.percent {
		return count*100 <= l.value*of
	}
	return count <= l.value
}

// Departure is what a revision would prune.
type Departure struct {
	Going []object.ID
	// Size is how many objects the set has before it.
	Size     int
	Revision string
	Origin   inventory.Origin
	Stored   inventory.Revisions
	Limit    Limit
}

// CheckLimit refuses a revision that would prune more than the limit or, without one, more than half of a set that came
// from another source, path or release.
func CheckLimit(d Departure) error {
	if len(d.Going) == 0 {
		return nil
	}
	wouldPrune := func(of int) string {
		return fmt.Sprintf("this revision would prune %d of the set's %d objects (%s)", len(d.Going), of, object.Few(names(d.Going)))
	}
	if d.Limit != (Limit{}) {
		if d.Limit.allows(len(d.Going), d.Size) {
			return nil
		}
		return fmt.Errorf("%s, which is more than --max-prune %s; nothing is written; "+
			"check the source, and raise the limit if that is meant", wouldPrune(d.Size), d.Limit.text)
	}
	stored := d.Stored.Origin
	// An earlier trueup did not record the release's name. If the revision is the same, a flag such as that has changed.
	if d.Stored.Content == "" && d.Stored.Revision == d.Revision && d.Origin.ReleaseName != "" {
		stored.ReleaseName = "(not recorded)"
	}
	for _, was := range []inventory.Former{{Origin: stored, Objects: d.Size}, d.Stored.Former} {
		if d.Origin.Replaces(was.Origin) && 2*len(d.Going) > was.Objects {
			return fmt.Errorf("the set was deployed from %s, but this run has %s, and %s; nothing is written; check --source, --path and --name, "+
				"and for a chart --release-name, and give --max-prune if the change is meant", was.Origin, d.Origin, wouldPrune(was.Objects))
		}
	}
	return nil
}

// Vanished refuses a revision in which objects are missing because their file has stopped being a manifest.
func Vanished(stale []inventory.Record, damaged []object.Damage) error {
	held := map[object.Damage][]string{}
	for _, damage := range damaged {
		for _, record := range stale {
			if cameFrom(record, damage) {
				held[damage] = append(held[damage], record.String())
			}
		}
	}
	var faults []error
	for _, damage := range slices.SortedFunc(maps.Keys(held), func(a, b object.Damage) int { return strings.Compare(a.Name, b.Name) }) {
		faults = append(faults, fmt.Errorf("%s %s; %s would be taken to have left the source, so nothing is written; "+
			"mend it or, if that is meant, remove the file or comment its manifests out", damage.Name, damage.Why, object.Few(held[damage])))
	}
	return errors.Join(faults...)
}

func cameFrom(record inventory.Record, damage object.Damage) bool {
	switch {
	case !record.Deploying && (damage.Suspects == object.AnyKind || damage.Suspects == record.Kind):
		return true
	case record.File == "": // Earlier releases did not record it. One that is marked has left before.
		return !damage.Plausible && !record.Deploying
	case record.Cluttered && damage.Partial: // The file had such a document before.
		return false
	}
	return record.File == damage.Name || strings.HasPrefix(record.File, damage.Name+"/") || damage.RecordedAs.Matches(record.File)
}
