package status

import (
	"context"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/guarded"
	"github.com/trueup-gitops/trueup/internal/list"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/ownership"
	"github.com/trueup-gitops/trueup/internal/report"
	"github.com/trueup-gitops/trueup/internal/scan"
)

// Guarded is one set that Flux or Helm deploys, as the daemon that guards it last saw it.
type Guarded struct {
	guarded.Set
	// Recorded is when any of that daemon's sets last changed.
	Recorded time.Time `json:"recorded"`
	// Record names the ConfigMap that it is from.
	Record string `json:"record"`
}

// readGuarded adds the sets that daemons guard. A daemon's record lies in its own namespace, and not in those of its sets.
func (r *Report) readGuarded(ctx context.Context, client *cluster.Client, options Options) {
	var records []*unstructured.Unstructured
	take := func(u *unstructured.Unstructured, _ cluster.Item) { records = append(records, u) }
	_, err := client.List(ctx, guarded.Query(""), take)
	if err != nil && options.Namespace != "" {
		_, err = client.List(ctx, guarded.Query(options.Namespace), take)
	}
	if err != nil {
		r.Unseen = append(r.Unseen, scan.UnseenBecause(guarded.Query("").Resource, err))
	}
	// A daemon that was given other flags has left a record under its former name.
	slices.SortFunc(records, func(a, b *unstructured.Unstructured) int {
		return ownership.LastWritten(a).Compare(ownership.LastWritten(b))
	})
	sets := map[string]Guarded{}
	stopped := map[string]bool{}
	for _, u := range records {
		record, err := guarded.Read(u)
		if err != nil {
			r.Warnings = append(r.Warnings, err.Error())
		}
		hasStopped := r.hasStopped(ctx, client, u.GetNamespace(), record.Lease)
		for _, set := range record.Sets {
			if _, known := sets[set.Name]; !options.selects(set) || (known && hasStopped && !stopped[set.Name]) {
				continue
			}
			stopped[set.Name] = hasStopped
			if hasStopped {
				set.Unguarded = "the trueup that guarded it is not running"
			}
			sets[set.Name] = Guarded{Set: set, Recorded: ownership.LastWritten(u).UTC(), Record: u.GetNamespace() + "/" + u.GetName()}
		}
	}
	r.Guarded = slices.AppendSeq(r.Guarded, maps.Values(sets))
	slices.SortFunc(r.Guarded, func(a, b Guarded) int { return strings.Compare(a.Name, b.Name) })
}

func (o Options) selects(set guarded.Set) bool {
	return (o.Namespace == "" || set.Namespace() == o.Namespace) && (o.Name == "" || path.Base(set.Name) == o.Name)
}

// leaseSlack allows for clocks that differ, and for a change of leader.
const leaseSlack = time.Minute

// hasStopped reports whether a daemon's Lease shows that no replica runs. Without one that is not known.
func (r *Report) hasStopped(ctx context.Context, client *cluster.Client, namespace, name string) bool {
	if name == "" {
		return false
	}
	lease, _, err := client.Find(ctx, object.ID{Group: "coordination.k8s.io", Kind: "Lease", Namespace: namespace, Name: name})
	if err != nil || lease == nil {
		return err == nil
	}
	renewed, _ := time.Parse(time.RFC3339Nano, object.StringAt(lease, "spec", "renewTime")) // A Lease that was never held has none.
	return object.StringAt(lease, "spec", "holderIdentity") == "" || r.Time.Sub(renewed) > leaseSlack
}

// All returns the sets that trueup deploys, and then those that it guards, as far as their daemons have recorded them.
func (r Report) All() []Set {
	sets := slices.Clone(r.Sets)
	for _, g := range r.Guarded {
		s := g.asSet()
		s.Pauses = list.Where(r.Pauses, func(pause Pause) bool {
			return !pause.Until.IsZero() && pause.Owner == s.Owner+" "+s.Namespace+"/"+s.Name
		})
		sets = append(sets, s)
	}
	return sets
}

func (g Guarded) asSet() Set {
	s := Set{Revision: g.Revision, Recorded: g.Recorded, Objects: g.Objects, Ready: g.Objects - g.NotReady, Drifted: g.Drifted + g.Paused}
	s.Owner, s.Namespace, s.Name = splitGuarded(g.Name)
	s.Unguarded, s.Unverified = g.Unguarded, g.Unverified
	if g.Errors > 0 {
		s.Failures = []string{"its daemon has errors; the daemon's own page and log say which"}
	}
	if g.Failing != "" {
		s.takeOwnersFailure(g.Failing)
	}
	for _, o := range g.Unready {
		s.Attention = append(s.Attention, Attention{Target: targetNamed(o.Name), Problems: []string{"not ready: " + o.Cause}, Unready: true})
	}
	for _, o := range g.Attention {
		attention := Attention{Target: targetNamed(o.Name), Problems: []string{string(o.Action)}, Drifted: o.Action != report.Failed}
		if len(o.Paths) > 0 {
			attention.Edits = []scan.Write{{Manager: strings.Join(o.Managers, ", "), Paths: o.Paths}}
		}
		s.Attention = append(s.Attention, attention)
	}
	return s
}

// targetNamed reads what object.ID's String has written.
func targetNamed(id string) scan.Target {
	kind, rest, _ := strings.Cut(id, "/")
	namespace, name := path.Split(rest)
	return scan.Target{Kind: kind, Namespace: strings.TrimSuffix(namespace, "/"), Name: name}
}
