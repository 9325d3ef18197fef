package desired

import (
	"testing"

	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/object"
)

func id(name string) object.ID { return object.ID{Kind: "ConfigMap", Name: name} }

// snapshot has the named objects, each with the revision as its digest.
func snapshot(revision string, names ...string) *Snapshot {
	snap := &Snapshot{Revision: revision, Catalog: object.Catalog{ByID: map[object.ID]*object.Manifest{}}}
	for _, name := range names {
		snap.ByID[id(name)] = &object.Manifest{ID: id(name), Digest: revision}
	}
	return snap
}

func TestEachObjectIsGuardedAsLastApplied(t *testing.T) {
	at := func(name, revision string) inventory.Record {
		return inventory.Record{ID: id(name), Applied: inventory.Applied{Manifest: revision}}
	}
	marked := at("a", "1")
	marked.Deploying = true
	records := []inventory.Record{at("a", "1"), at("b", "2"), at("stale", "1")}
	var inForce *InForce
	for _, snap := range []*Snapshot{snapshot("0", "a"), snapshot("1", "a", "b", "stale"), snapshot("2", "a", "b"), snapshot("3", "a", "b")} {
		inForce = inForce.Succeed(snap, records)
	}
	if kept := len(inForce.Snapshots()); kept != 3 {
		t.Errorf("%d revisions are kept", kept)
	}
	for name, c := range map[string]struct {
		record inventory.Record
		want   string
	}{
		"never reached":               {at("a", "1"), "1"},
		"reached by the one before":   {at("b", "2"), "2"},
		"awaiting pruning":            {at("stale", "1"), "1"},
		"moved on by another run":     {at("a", "3"), "3"},
		"being deployed":              {marked, "3"},
		"at a revision that is lost":  {at("a", "9"), "3"},
		"pruned by another run since": {at("stale", ""), ""},
	} {
		got := ""
		if _, manifest := inForce.Lookup(c.record); manifest != nil {
			got = manifest.Digest
		}
		if got != c.want {
			t.Errorf("%s: the manifest of %q", name, got)
		}
	}
}
