package inventory

import (
	"maps"
	"reflect"
	"slices"

	"github.com/trueup-gitops/trueup/internal/object"
)

// merge redoes this process's changes, from base to ours, on what another run stored.
func merge(base, ours, theirs contents, modified map[object.ID]struct{}) contents {
	merged := contents{Revisions: theirs.Revisions, pinning: theirs.pinning, records: maps.Clone(theirs.records)}
	// What this run says of its own revision is void once another run has begun a different one.
	if ours.rollout() != base.rollout() || (ours.rollout() == theirs.rollout() && !ours.Equal(base.Revisions)) {
		merged.Revisions = ours.Revisions
	}
	overtaken := merged.rollout() != ours.rollout()
	merged.account = account{
		Delivery:    mergeDelivery(base.Delivery, ours.Delivery, theirs.Delivery, overtaken),
		History:     mergeHistory(base.History, ours.History, theirs.History),
		Edits:       mergeEdits(base.Edits, ours.Edits, theirs.Edits),
		Pauses:      mergePauses(base.Pauses, ours.Pauses, theirs.Pauses),
		HealthRules: pick(base.HealthRules, ours.HealthRules, theirs.HealthRules),
		PausedUntil: pick(base.PausedUntil, ours.PausedUntil, theirs.PausedUntil),
	}
	for id := range modified {
		was, _ := base.records.get(id)
		our, weHave := ours.records.get(id)
		their, theyHave := theirs.records.get(id)
		switch {
		case weHave && theyHave:
			merged.records.put(mergeRecord(was, our, their, overtaken))
		case weHave:
			merged.records.put(revived(was, our))
		case overtaken && their.Deploying: // The other run found the mark set, and may be about to write the object again.
		case theirs.records[id].equals(base.records[id]):
			delete(merged.records, id)
		}
	}
	return merged
}

// mergeRecord takes each part of a record from the run that changed it, or from the other run if both did.
// overtaken is set if that run has begun another revision. Run is never merged, as only a transaction changes it.
func mergeRecord(base, ours, theirs Record, overtaken bool) Record {
	merged := theirs
	merged.Applied = pick(base.Applied, ours.Applied, theirs.Applied)
	if ours.Manifest != base.Manifest && theirs.Manifest == base.Manifest {
		merged.Applied = ours.Applied // A deployment outranks a correction to the manifest before it.
	}
	merged.Deploying = pick(base.Deploying, ours.Deploying, theirs.Deploying)
	if overtaken && theirs.Deploying {
		merged.Deploying = true // The other run found the mark set, and relies on it.
	}
	merged.Protected = pick(base.Protected, ours.Protected, theirs.Protected)
	merged.Received = ours.Received || theirs.Received
	merged.FixMerged = pick(base.FixMerged, ours.FixMerged, theirs.FixMerged)
	merged.Place = pick(base.Place, ours.Place, theirs.Place)
	merged.Pause = pick(base.Pause, ours.Pause, theirs.Pause)
	merged.DriftedSince = pick(base.DriftedSince, ours.DriftedSince, theirs.DriftedSince)
	// Drift was from a manifest, and ends with it.
	switch {
	case ours.Manifest == theirs.Manifest:
	case merged.Manifest == ours.Manifest:
		merged.DriftedSince = ours.DriftedSince
	default:
		merged.DriftedSince = theirs.DriftedSince
	}
	return merged
}

// mergeLog has the entries of both runs, in no order. Of one that both have, it takes the side that changed it.
func mergeLog[T any](base, ours, theirs []T, same func(a, b T) bool) []T {
	merged := slices.Clone(theirs)
	for _, our := range ours {
		isOur := func(other T) bool { return same(our, other) }
		was, at := slices.IndexFunc(base, isOur), slices.IndexFunc(theirs, isOur)
		switch {
		case was < 0 && at < 0:
			merged = append(merged, our)
		case at >= 0 && was >= 0 && !reflect.DeepEqual(base[was], our):
			merged[at] = our
		}
	}
	return merged
}

func pick[T any](base, ours, theirs T) T {
	if reflect.DeepEqual(theirs, base) {
		return ours
	}
	return theirs
}

// revived keeps a record that the other run dropped, as a lost record may orphan an object. Unless this run has
// deployed the object since, the record names no manifest, so that no correction brings back what was pruned.
func revived(base, ours Record) Record {
	if ours.Manifest == base.Manifest {
		ours.Manifest = ""
	}
	return ours
}
