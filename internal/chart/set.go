package chart

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/generated"
	"github.com/trueup-gitops/trueup/internal/list"
	"github.com/trueup-gitops/trueup/internal/object"
)

// renderForSet renders a chart that trueup itself deploys, with its generated values pinned.
func (r *rendering) renderForSet() (rendered Rendered, err error) {
	job := generated.Job{
		Record: r.Past.Memory.Record, Release: r.Release.Number, Now: time.Now(), Trust: r.trust, Regenerate: r.regenerates, Progress: r.progress,
		Live: func(o generated.Object) *unstructured.Unstructured {
			return r.cluster.live(o.Content.GetAPIVersion(), o.ID)
		},
	}
	var former *formerSet
	if r.Past.Unrecorded {
		if former, err = r.readFormerSet(); err != nil {
			return rendered, err
		}
		job.Live = former.live
	}
	run, err := r.pinReadingBack(job)
	if err != nil {
		return rendered, err
	}
	if former != nil {
		former.keepValues(job, &run)
		former.keepEnds(&run)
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
	rendered.Warnings = warningsOf(run)
	return rendered, nil
}

func (r *rendering) trust(id object.ID) generated.Trust {
	readsBack := r.cluster.named[id] || slices.ContainsFunc(r.Past.Memory.ReadBack, func(back ReadBack) bool { return back.ID == id })
	switch {
	case r.regenerates(id):
		return generated.Never
	case generated.HoldsData(id) && readsBack:
		return generated.Always
	case r.Past.OnRecord && r.Past.Objects[id]:
		return generated.Never
	}
	return generated.IfUnrecorded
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
			kept[id] = "kept, as the chart looks it up"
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

func warningsOf(run pinned) (warnings []string) {
	byObject := func(places []generated.Place, say func(id object.ID, fields string) string) {
		fields := map[object.ID][]string{}
		for _, place := range list.Where(places, func(place generated.Place) bool { return !place.Checksum && place.Field != "" }) {
			fields[place.Object] = append(fields[place.Object], place.Field)
		}
		for _, id := range slices.SortedFunc(maps.Keys(fields), object.Compare) {
			if !strings.Contains(id.Name, "*") { // A generated name shows by itself.
				warnings = append(warnings, say(id, object.Few(slices.Compact(slices.Sorted(slices.Values(fields[id]))))))
			}
		}
	}
	byObject(run.New, func(id object.ID, fields string) string {
		return fmt.Sprintf("%s/%s: %s differs from one render to the next, so it is generated once and then stays", id.Kind, id.Name, fields)
	})
	byObject(run.Outdated, func(id object.ID, fields string) string {
		return fmt.Sprintf("%s/%s: %s keeps its generated value, though the chart now makes another sort; for a new one, run with --once --regenerate %[1]s/%[2]s",
			id.Kind, id.Name, fields)
	})
	return warnings
}
