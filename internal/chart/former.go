package chart

import (
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/field"
	"github.com/trueup-gitops/trueup/internal/generated"
	"github.com/trueup-gitops/trueup/internal/list"
	"github.com/trueup-gitops/trueup/internal/object"
)

// formerSet is a set whose inventory has no release. The trueup that deployed it recorded no generated values. It left each
// volatile field out of the manifest's digest and kept that field as it was, and it named a Job with a random name after
// that digest. This file works those digests and names out again, so that no object counts as changed.
type formerSet struct {
	*rendering
	// These maps go by slot.
	digests, names map[string]string
	// volatile has the fields, as generated.Fields names them.
	volatile map[string][]string
}

func (r *rendering) readFormerSet() (*formerSet, error) {
	var run pinned
	var err error
	// That trueup always rendered an installation.
	run.variant = variant{asInstall: true, formerEnds: true}
	if run.Objects, run.Record, err = generated.Draw(r.templates(run.variant)); err != nil {
		return nil, err
	}
	pointers, err := r.volatile(run)
	f := &formerSet{rendering: r, digests: map[string]string{}, names: map[string]string{}, volatile: map[string][]string{}}
	for _, o := range list.Where(run.Objects, func(o generated.Object) bool { return len(pointers[o.Slot]) > 0 }) {
		steady := withBlanks(o.Content, pointers[o.Slot])
		f.digests[o.Slot] = object.Digest(steady.Object)
		blanked := generated.Fields(steady)
		for name, text := range generated.Fields(o.Content) {
			if blanked[name] != text {
				f.volatile[o.Slot] = append(f.volatile[o.Slot], name)
			}
		}
		slices.Sort(f.volatile[o.Slot])
		if slices.Contains(pointers[o.Slot], generated.NameField) {
			f.names[o.Slot] = f.nameEnding(o.ID, "-"+f.digests[o.Slot][:5])
			// The digest on record was taken after that, when the name was no longer volatile.
			steady.SetName(f.names[o.Slot])
			f.digests[o.Slot] = object.Digest(steady.Object)
			if len(pointers[o.Slot]) == 1 {
				delete(f.digests, o.Slot)
			}
		}
	}
	return f, err
}

func withBlanks(u *unstructured.Unstructured, pointers []string) *unstructured.Unstructured {
	steady := u.DeepCopy()
	for _, pointer := range pointers {
		pattern, _ := field.ParsePattern(pointer) // The pointer comes from differences, so it is valid.
		for _, path := range pattern.Resolve(steady.Object, nil) {
			field.Set(steady.Object, path, "")
		}
	}
	return steady
}

// nameEnding returns the name of the set's object of this kind and namespace that has the suffix, or "".
func (f *formerSet) nameEnding(like object.ID, suffix string) (name string) {
	for id := range f.Past.Objects {
		if id.GroupKind() == like.GroupKind() && id.Namespace == like.Namespace && strings.HasSuffix(id.Name, suffix) {
			name = max(name, id.Name)
		}
	}
	return name
}

// nameOf returns the name that a Job with a random one has had. An upgrade gives it a new one, as under Helm.
func (f *formerSet) nameOf(o generated.Object) string {
	if f.Release.Number > 1 {
		return ""
	}
	return f.names[o.Slot]
}

func (f *formerSet) live(o generated.Object) *unstructured.Unstructured {
	id := o.ID
	if name := f.nameOf(o); name != "" {
		id.Name = name
	}
	return f.cluster.live(o.Content.GetAPIVersion(), id)
}

// keepValues keeps the names, and the fields that were frozen at the installation with a value that the chart now looks up.
func (f *formerSet) keepValues(input generated.Input, run *pinned) {
	objects := run.Record.Swapped(list.Where(run.Objects, func(o generated.Object) bool { return len(f.volatile[o.Slot]) > 0 }))
	for _, o := range objects {
		live := f.live(o)
		if name := f.nameOf(o); name != "" && name != o.Content.GetName() {
			swap := generated.Swap{Object: o.ID, Field: generated.NameField, From: []byte(o.ID.Name), To: []byte(name), Release: 1}
			run.Record.Swaps = append(run.Record.Swaps, swap)
		}
		if live == nil || f.regenerates(o.ID) {
			continue
		}
		ours, theirs := generated.Fields(o.Content), generated.Fields(live)
		for _, name := range f.volatile[o.Slot] {
			from, to := ours[name], theirs[name]
			// In a longer text it may be the source that has changed.
			isOneValue := name != generated.NameField && from != "" && len(from) == len(to) && !strings.ContainsAny(from, " \n:@")
			if from == to || !isOneValue || run.generates(o.ID, name) {
				continue
			}
			if !generated.IsChecksum(o.ID, name, from) || !input.CoversAChange(run.Outcome, from) {
				run.Record.Swaps = append(run.Record.Swaps, generated.Swap{Object: o.ID, Field: name, From: []byte(from), To: []byte(to)})
			}
		}
	}
}

// keepLastLines keeps a text without the empty line that Helm adds at the end of a document.
func (f *formerSet) keepLastLines(run *pinned) {
	for _, o := range run.Record.Swapped(run.Objects) {
		ours := generated.Fields(o.Content)
		for _, name := range slices.Sorted(maps.Keys(ours)) {
			if !strings.HasSuffix(ours[name], "\n\n") {
				continue
			}
			if live := f.live(o); live != nil && generated.Fields(live)[name]+"\n" == ours[name] {
				text := []byte(ours[name])
				run.Record.Swaps = append(run.Record.Swaps, generated.Swap{Object: o.ID, Field: name, From: text, To: text[:len(text)-1]})
			}
		}
	}
}

func (run pinned) generates(id object.ID, field string) bool {
	return slices.ContainsFunc(run.Record.Values, func(value generated.Value) bool {
		return slices.ContainsFunc(value.Places, func(place generated.Place) bool { return place.Object == id && place.Field == field })
	})
}

// noteDigests gives each object its former digest, unless it has changed in a field which that digest leaves out.
func (f *formerSet) noteDigests(run pinned, objects []Object) {
	for i, o := range run.Objects {
		if f.digests[o.Slot] == "" {
			continue
		}
		objects[i].FormerDigest = f.digests[o.Slot]
		live := f.live(o)
		if live == nil {
			continue
		}
		ours, theirs := generated.Fields(objects[i].Unstructured), generated.Fields(live)
		if slices.ContainsFunc(f.volatile[o.Slot], func(name string) bool { return theirs[name] != "" && ours[name] != theirs[name] }) {
			objects[i].FormerDigest = ""
		}
	}
}
