package proposal

import (
	"slices"

	"github.com/trueup-gitops/trueup/internal/apply"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/redact"
	"github.com/trueup-gitops/trueup/internal/report"
)

// Reports returns one for each set.
func Reports(sets []*Set) []report.Report {
	var secrets redact.Secrets
	for _, set := range sets {
		for _, secret := range set.Secrets {
			secrets.Add(secret)
		}
	}
	slices.Sort(secrets)
	secrets = slices.Compact(secrets).Long()
	reports := make([]report.Report, len(sets))
	for i, set := range sets {
		reports[i] = reportOf(set, secrets)
	}
	return reports
}

// reportOf also masks the secrets in names and messages, where a variable may have put them.
func reportOf(set *Set, secrets redact.Secrets) report.Report {
	r := report.New(secrets.Text(set.Name), true)
	r.Revision = set.Revision
	r.Commit = set.Commit
	r.Chart = set.Chart
	for _, warning := range set.Warnings {
		r.Warnings = append(r.Warnings, secrets.Text(warning))
	}
	r.Unverified = secrets.Text(set.Unverified)
	r.Fail(secrets.Error(set.Fault))
	for _, o := range set.Objects {
		entry := foreseenEntry(o)
		if _, generated := object.Stem(o.ID); generated && o.Changes() && o.Action() == apply.Create {
			if former := predecessorIn(set, o.ID); former != nil {
				entry.Follow(o.Manifest, former.Live, o.Will.Or(former.Was.Secrecy))
			}
		}
		if o.Will.Sensitive || o.Was.Sensitive {
			entry = hiding(entry, o, secrets)
		}
		r.Add(entry)
	}
	return r
}

func foreseenEntry(o *Object) report.Entry {
	entry := report.Entry{ID: o.ID, Version: o.Version}
	entry.Reason = o.Why()
	entry.Warnings = o.Warnings
	entry.Cause = report.CauseSource
	if o.Manifest != nil {
		entry.Origin = o.Manifest.Origin
		entry.Hook = o.Hook
	}
	switch {
	case o.Err != nil:
		entry.Action = report.Failed
		entry.Reason = o.Err.Error()
	case o.Withheld != "":
		entry.Action = report.Skipped
	case o.Deleted():
		entry.Action = report.Deleted
		entry.Fields = report.Fields(o.ID, apply.Deletion(o.Live, o.Manager), keysOf(o))
	case o.Plan == nil:
		entry.Action = report.Skipped
	case o.Action() == apply.None:
		return report.Entry{Action: report.Unchanged}
	default:
		entry.Action = report.ActionOf(o.Action())
		entry.Warnings = slices.Concat(o.Plan.Warnings, o.Warnings)
		entry.Show(o.Plan, o.Manifest, keysOf(o))
		if o.Unchanged && o.Action() != apply.Recreate {
			entry.Cause = report.CauseDrift
		}
	}
	return entry
}

// keysOf hides nothing unless the keys are secret, as hiding masks value by value.
func keysOf(o *Object) object.Secrecy {
	if o.Will.SecretKeys || o.Was.SecretKeys {
		return object.SecretThroughout
	}
	return object.Public
}

// hiding returns the entry without the values that are not public, and with the secrets masked in all the rest.
func hiding(o report.Entry, foreseen *Object, secrets redact.Secrets) report.Entry {
	o.Name = secrets.Text(o.Name)
	o.Namespace = secrets.Text(o.Namespace)
	o.Reason = secrets.Text(o.Reason)
	o.RestorePatch = nil
	o.Manifest = nil
	for i, f := range o.Fields {
		o.Fields[i].Path = secrets.Text(f.Path)
		if !foreseen.Was.Shows(f.Live) {
			o.Fields[i].Live = report.Masked(f.Live)
		}
		if !foreseen.Will.Shows(f.Desired) {
			o.Fields[i].Desired = report.Masked(f.Desired)
		}
	}
	return o
}

func predecessorIn(set *Set, id object.ID) *Object {
	for _, o := range set.Objects {
		if o.Manifest == nil && o.Live != nil && object.Succeeds(id, o.ID) {
			return o
		}
	}
	return nil
}
