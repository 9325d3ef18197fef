package ownership

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/fluxcd/pkg/ssa"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/trueup-gitops/trueup/internal/field"
	"github.com/trueup-gitops/trueup/internal/object"
)

// Owner is one entry of managedFields.
type Owner struct {
	Manager     string
	Operation   metav1.ManagedFieldsOperationType
	Subresource string
	APIVersion  string
	Time        time.Time
	Fields      *fieldpath.Set
}

// Is reports whether this is the entry that an apply by manager writes.
func (o Owner) Is(manager string) bool {
	return o.Manager == manager && o.Operation == opApply && o.Subresource == ""
}

// Owners is an object's managedFields. Its methods never change it.
type Owners []Owner

// Of reads the managedFields of u.
func Of(u *unstructured.Unstructured) (Owners, error) {
	var owners Owners
	for _, entry := range RawEntries(u) {
		text := func(key string) string { s, _ := entry[key].(string); return s }
		owner := Owner{
			Manager: text("manager"), Operation: metav1.ManagedFieldsOperationType(text("operation")),
			Subresource: text("subresource"), APIVersion: text("apiVersion"), Fields: &fieldpath.Set{},
		}
		owner.Time, _ = time.Parse(time.RFC3339, text("time"))
		if fields, ok := entry["fieldsV1"].(map[string]any); ok {
			raw, err := json.Marshal(fields)
			if err == nil {
				*owner.Fields, err = ssa.FieldsToSet(metav1.FieldsV1{Raw: raw})
			}
			if err != nil {
				return nil, fmt.Errorf("cannot read the managedFields of %q: %w", owner.Manager, err)
			}
		}
		owners = append(owners, owner)
	}
	return owners, nil
}

// OfEntries is Of for typed metadata.
func OfEntries(entries []metav1.ManagedFieldsEntry) (Owners, error) {
	owners := make(Owners, len(entries))
	for i, entry := range entries {
		owners[i] = Owner{
			Manager: entry.Manager, Operation: entry.Operation, Subresource: entry.Subresource, APIVersion: entry.APIVersion, Fields: &fieldpath.Set{},
		}
		if entry.Time != nil {
			owners[i].Time = entry.Time.UTC()
		}
		if entry.FieldsV1 == nil || entry.Subresource == "status" {
			continue
		}
		var err error
		if *owners[i].Fields, err = ssa.FieldsToSet(*entry.FieldsV1); err != nil {
			return nil, fmt.Errorf("cannot read the managedFields of %q: %w", entry.Manager, err)
		}
	}
	return owners, nil
}

// RawEntries returns the managedFields of u without parsing or copying them.
func RawEntries(u *unstructured.Unstructured) []map[string]any {
	raw, _, _ := unstructured.NestedFieldNoCopy(u.Object, "metadata", "managedFields")
	list, _ := raw.([]any)
	entries := make([]map[string]any, 0, len(list))
	for _, item := range list {
		if entry, ok := item.(map[string]any); ok {
			entries = append(entries, entry)
		}
	}
	return entries
}

// Entries returns the owners as the API server takes them.
func (owners Owners) Entries() ([]metav1.ManagedFieldsEntry, error) {
	entries := make([]metav1.ManagedFieldsEntry, len(owners))
	for i, owner := range owners {
		fields, err := ssa.SetToFields(*owner.Fields)
		if err != nil {
			return nil, fmt.Errorf("cannot write the managedFields of %q: %w", owner.Manager, err)
		}
		entries[i] = metav1.ManagedFieldsEntry{
			Manager: owner.Manager, Operation: owner.Operation, Subresource: owner.Subresource,
			APIVersion: owner.APIVersion, FieldsType: "FieldsV1", FieldsV1: &fields,
		}
		if !owner.Time.IsZero() {
			entries[i].Time = &metav1.Time{Time: owner.Time}
		}
	}
	return entries, nil
}

// InVersion returns the owners as if all had written in one API version. The server keeps an Update entry for each
// version, so some become one.
func (owners Owners) InVersion(apiVersion string) Owners {
	var merged Owners
	for _, owner := range owners {
		owner.APIVersion = apiVersion
		twin := slices.IndexFunc(merged, func(o Owner) bool {
			return o.Manager == owner.Manager && o.Operation == owner.Operation && o.Subresource == owner.Subresource
		})
		if twin < 0 {
			merged = append(merged, owner)
		} else {
			merged[twin].Fields = merged[twin].Fields.Union(owner.Fields)
		}
	}
	return merged
}

// Where returns the owners for which keep holds.
func (owners Owners) Where(keep func(Owner) bool) Owners {
	return slices.DeleteFunc(slices.Clone(owners), func(owner Owner) bool { return !keep(owner) })
}

// Fields returns all that any of the owners owns.
func (owners Owners) Fields() *fieldpath.Set {
	all := &fieldpath.Set{}
	for _, owner := range owners {
		all = all.Union(owner.Fields)
	}
	return all
}

// AppliedBy returns what manager owns by applying.
func (owners Owners) AppliedBy(manager string) *fieldpath.Set {
	return owners.Where(func(owner Owner) bool { return owner.Is(manager) }).Fields()
}

// At returns the owners of the value at path, or of parts of it, or else of the atomic value that holds it.
func (owners Owners) At(path field.Path) Owners {
	if direct := owners.Where(func(o Owner) bool { return field.Touches(o.Fields, path) }); len(direct) > 0 {
		return direct
	}
	return owners.Where(func(o Owner) bool { return field.InsideLeaf(o.Fields, path) })
}

// Author returns the owner that most likely wrote the value at path: the latest that is not self, or else self.
func (owners Owners) Author(path field.Path, self string) (Owner, bool) {
	var author Owner
	found := false
	for _, owner := range owners.At(path) {
		if !found || author.Is(self) || (!owner.Is(self) && !owner.Time.Before(author.Time)) {
			author, found = owner, true
		}
	}
	return author, found
}

// Latest returns the owner that wrote last. There must be one.
func (owners Owners) Latest() Owner {
	return slices.MaxFunc(owners, func(a, b Owner) int { return a.Time.Compare(b.Time) })
}

// Other is a manager with the fields that it owns and self does not.
type Other struct {
	Manager string
	Paths   []string
}

// Others lists who else owns fields, status aside.
func (owners Owners) Others(self string) []Other {
	own := owners.Where(func(o Owner) bool { return o.Manager == self && o.Subresource == "" }).Fields()
	paths := map[string][]string{}
	for _, owner := range owners {
		if (owner.Manager == self && owner.Subresource == "") || owner.Subresource == "status" || owner.Manager == object.PauseManager {
			continue
		}
		owner.Fields.Leaves().Iterate(func(path field.Path) {
			if !isShell(path) && !field.Touches(own, path) && !field.IsKey(path) && !field.HasPrefix(path, statusPath) {
				paths[owner.Manager] = append(paths[owner.Manager], path.String())
			}
		})
	}
	var others []Other
	for _, manager := range slices.Sorted(maps.Keys(paths)) {
		slices.Sort(paths[manager])
		others = append(others, Other{Manager: manager, Paths: slices.Compact(paths[manager])})
	}
	return others
}

// LastEdited is LastWritten without the writes of the status.
func LastEdited(u *unstructured.Unstructured) (last time.Time) {
	for _, entry := range u.GetManagedFields() {
		if entry.Subresource == "" && entry.Time != nil && entry.Time.After(last) {
			last = entry.Time.Time
		}
	}
	return last
}

// LastWritten returns the latest time in the object's managedFields, which have whole seconds.
func LastWritten(u *unstructured.Unstructured) (last time.Time) {
	for _, entry := range u.GetManagedFields() {
		if entry.Time != nil && entry.Time.After(last) {
			last = entry.Time.Time
		}
	}
	return last
}
