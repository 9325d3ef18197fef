// Package guarded stores how the sets stand that a daemon guards beside Flux and Helm, so that trueup status can list
// them. docs/reference/inventory.md describes the format.
package guarded

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/decide"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/redact"
	"github.com/trueup-gitops/trueup/internal/report"
)

const (
	label   = "trueup.gitops/status"
	dataKey = "status.json"
	// formatVersion rises only when an earlier trueup would misread the record.
	formatVersion = 1

	// These limits keep the record small.
	maxListed, maxPaths, maxReason = 5, 5, 200
)

var configMaps = cluster.Core("ConfigMap", "configmaps")

// Record is what one daemon has stored. It has no values of any object.
type Record struct {
	Version int `json:"version"`
	// Lease is that of the daemon, if it has one. It tells whether the daemon still runs.
	Lease string `json:"lease,omitempty"`
	Sets  []Set  `json:"sets"`
}

// Set is one Kustomization or release.
type Set struct {
	Name     string `json:"name"`
	Revision string `json:"revision,omitempty"`
	Objects  int    `json:"objects"`
	// Drifted and Paused count the objects that differ and are left so, and Errors what the daemon's log has.
	Drifted    int    `json:"drifted,omitempty"`
	Paused     int    `json:"paused,omitempty"`
	Errors     int    `json:"errors,omitempty"`
	Unguarded  string `json:"unguarded,omitempty"`
	Unverified string `json:"unverified,omitempty"`
	// Failing says why the last run of Flux or Helm has failed.
	Failing string `json:"failing,omitempty"`
	// Attention has the first few objects that are drifted, paused or have failed.
	Attention []Object `json:"attention,omitempty"`
	// FixMerged has the first few paused objects whose edits the source has taken up.
	FixMerged []string `json:"fixMerged,omitempty"`
	// NotReady counts the objects that have stayed unready for a minute, and Unready has the first few.
	NotReady int       `json:"notReady,omitempty"`
	Unready  []Unready `json:"unready,omitempty"`
}

// Unready is an object with the cause that the team was told, which is masked.
type Unready struct {
	Name  string `json:"name"`
	Cause string `json:"cause"`
}

// Object is one that needs attention.
type Object struct {
	Name     string        `json:"name"`
	Action   report.Action `json:"action"`
	Paths    []string      `json:"paths,omitempty"`
	Managers []string      `json:"managers,omitempty"`
}

// SetOf sums a report up. What a daemon has corrected is not in the result, so a correction causes no write.
// ailing has the objects that the team has been told are not ready.
func SetOf(r report.Report, ailing []report.Entry, owner decide.Verdict) Set {
	s := Set{
		Name: r.Name, Revision: r.Revision, Drifted: r.Summary[report.Drifted], Paused: r.Summary[report.Paused], Errors: len(r.Errors),
		Unguarded: withoutDetail(r.Unguarded), Unverified: withoutDetail(r.Unverified),
	}
	if owner.HasFailed() {
		s.Failing = withoutDetail(owner.Reason)
	}
	s.NotReady = len(ailing)
	for _, entry := range ailing[:min(len(ailing), maxListed)] {
		s.Unready = append(s.Unready, Unready{Name: entry.String(), Cause: entry.Health})
	}
	for _, count := range r.Summary {
		s.Objects += count
	}
	for _, entry := range r.Entries {
		if entry.FixMerged && len(s.FixMerged) < maxListed {
			s.FixMerged = append(s.FixMerged, entry.String())
		}
		if len(s.Attention) == maxListed || !slices.Contains([]report.Action{report.Drifted, report.Paused, report.Failed}, entry.Action) {
			continue
		}
		o := Object{Name: entry.String(), Action: entry.Action}
		for _, f := range entry.Fields[:min(len(entry.Fields), maxPaths)] {
			o.Paths = append(o.Paths, redact.Shorten(f.Path, maxReason))
			if f.Manager != "" && !slices.Contains(o.Managers, f.Manager) {
				o.Managers = append(o.Managers, f.Manager)
			}
		}
		s.Attention = append(s.Attention, o)
	}
	return s
}

// withoutDetail drops the error of a build, which may quote a value.
func withoutDetail(reason string) string {
	if before, _, quotes := strings.Cut(reason, "build: "); quotes {
		reason = before + "build"
	}
	return redact.Shorten(reason, maxReason)
}

// Namespace returns that of the Kustomization or release.
func (s Set) Namespace() string {
	parts := strings.Split(s.Name, "/")
	return parts[max(len(parts)-2, 0)]
}

// Query selects the records in a namespace, or with "" in all.
func Query(namespace string) cluster.Query {
	return cluster.Query{Ref: cluster.Ref{Resource: configMaps, Namespace: namespace}, Labels: label}
}

// Read returns the record in a ConfigMap.
func Read(u *unstructured.Unstructured) (r Record, err error) {
	switch {
	case json.Unmarshal([]byte(object.StringAt(u, "data", dataKey)), &r) != nil || r.Version < 1:
		return Record{}, fmt.Errorf("%s is damaged; restart the daemon that wrote it, or delete it", object.IDOf(u))
	case r.Version > formatVersion:
		return Record{}, fmt.Errorf("%s has format version %d, which is newer than this trueup reads; upgrade trueup", object.IDOf(u), r.Version)
	}
	return r, nil
}
