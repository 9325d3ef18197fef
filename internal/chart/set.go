package chart

import (
	"maps"
	"path"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/generated"
	"github.com/trueup-gitops/trueup/internal/list"
	"github.com/trueup-gitops/trueup/internal/object"
)

// renderForSet renders a chart that trueup itself deploys, with its generated values pinned.
func (r *rendering) renderForSet() (rendered Rendered, err error) {
	input := generated.Input{
		Record: r.Past.Memory.Record, Release: r.Release.Number, Now: time.Now(), Trust: r.trust, Regenerate: r.regenerates, Progress: r.progress,
		LiveName: r.liveName,
		Live: func(o generated.Object) *unstructured.Unstructured {
			return r.cluster.live(o.Content.GetAPIVersion(), o.ID)
		},
	}
	var former *formerSet
	if r.Past.FromEarlierTrueup {
		if former, err = r.readFormerSet(); err != nil {
			return rendered, err
		}
		input.Live = former.live
	}
	run, err := r.pinReadingBack(input)
	if err != nil {
		return rendered, err
	}
	if former != nil {
		former.keepValues(input, &run)
		former.keepLastLines(&run)
	}
	rendered.Objects = r.finish(run)
	if former != nil {
		former.noteDigests(run, rendered.Objects)
	}
	rendered.Memory = Memory{Record: run.Record, ReadBack: r.readBack(run)}
	rendered.Memory.KeepFor(func(id object.ID) bool { return r.Past.Objects[id] })
	rendered.ReadBack = r.versionsReadBack()
	rendered.Kept = r.kept(run, rendered.Objects)
	rendered.Expiries = expiriesOf(run, rendered.Memory)
	rendered.Warnings = r.warnings(run)
	return rendered, nil
}

func (r *rendering) trust(id object.ID) generated.Trust {
	readsBack := r.cluster.named[id] || slices.ContainsFunc(r.Past.Memory.ReadBack, func(back ReadBack) bool { return back.ID == id })
	switch {
	case r.regenerates(id):
		return generated.RecordOnly
	case generated.HasDataKeys(id) && readsBack:
		return generated.LiveFirst
	case r.Past.OnRecord && r.Past.Objects[id]:
		return generated.RecordOnly
	}
	return generated.LiveIfUnrecorded
}

// liveName finds an object with a generated name among those that were deployed with no record.
func (r *rendering) liveName(pattern object.ID) string {
	names := map[string]bool{}
	for _, id := range slices.AppendSeq(slices.Clone(r.Past.Inherited), maps.Keys(r.Past.Objects)) {
		id = r.Release.Locate(id)
		if matches, _ := path.Match(pattern.Name, id.Name); matches && id.GroupKind() == pattern.GroupKind() && id.Namespace == pattern.Namespace {
			names[id.Name] = true
		}
	}
	if len(names) != 1 || r.Past.OnRecord {
		return ""
	}
	return slices.Collect(maps.Keys(names))[0]
}

// kept returns the set's objects that the chart leaves out only because they exist, or because this is an upgrade.
func (r *rendering) kept(run pinned, objects []Object) map[object.ID]string {
	missing := maps.Clone(r.Past.Objects)
	for _, o := range slices.Concat(r.definitions, objects) {
		delete(missing, r.Release.Locate(object.IDOf(o.Unstructured)))
	}
	kept := map[object.ID]string{}
	maps.DeleteFunc(missing, func(id object.ID, _ bool) bool { return object.RunsOnce(id.GroupKind()) && !r.cluster.found[id] })
	if r.Release.Upgrade && len(missing) > 0 {
		install := run.variant
		install.asInstall = true
		installed, err := run.Record.Probe(r.templates(install), false)
		r.cluster.failed = false
		for id := range missing {
			inDoubt := err != nil && (id.GroupKind() == object.Secret || id.GroupKind() == object.Claim)
			if inDoubt || slices.ContainsFunc(installed, func(o generated.Object) bool { return o.ID == id }) {
				kept[id] = "kept, as the chart renders it only for an installation"
			}
		}
	}
	for id := range missing {
		if r.cluster.found[id] {
			kept[id] = "kept, as the chart looks it up; if it is to go, delete it by hand"
		}
	}
	return kept
}

// expiriesOf returns the end of each generated certificate that an object has. One that is read back counts too, as a chart
// does that to keep what it has generated.
func expiriesOf(run pinned, memory Memory) []generated.Expiry {
	var expiries []generated.Expiry
	note := func(id object.ID, text string) {
		expiry, found := generated.ExpiryOf(id, text)
		switch at := slices.IndexFunc(expiries, func(known generated.Expiry) bool { return known.Object == id }); {
		case !found:
		case at < 0:
			expiries = append(expiries, expiry)
		case expiry.End.Before(expiries[at].End):
			expiries[at] = expiry
		}
	}
	for _, value := range list.Where(run.Record.Values, func(value generated.Value) bool { return !value.StandIn }) {
		if at := slices.IndexFunc(value.Places, func(place generated.Place) bool { return !place.Checksum }); at >= 0 {
			note(value.Places[at].Object, value.Text)
		}
	}
	for _, back := range memory.ReadBack {
		for _, key := range slices.Sorted(maps.Keys(back.Data)) {
			note(back.ID, string(back.Data[key]))
		}
	}
	return expiries
}
