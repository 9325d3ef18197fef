// Package status tells how every set stands, from the inventories and the objects as they are now. It needs no source
// and no daemon, and writes nothing.
package status

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/group/record"
	"github.com/trueup-gitops/trueup/internal/health"
	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/inventory/secrets"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/scan"
)

const parallelSets = 8

// Options say which sets.
type Options struct {
	// Namespace and Name are "" for all.
	Namespace, Name string
	// Tools are as for a scan.
	Tools    []string
	MaxPause time.Duration
	// HealthRules win over those that a set's last run had.
	HealthRules health.Rules
}

// Report is the command's result. Its JSON is trueup's output.
type Report struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	// Time is when the objects were read.
	Time time.Time `json:"time"`
	Sets []Set     `json:"sets"`
	// Guarded and Pauses are the sets and pauses beside Flux and Helm.
	Guarded  []Guarded     `json:"guarded"`
	Pauses   []Pause       `json:"pauses"`
	Unseen   []scan.Unseen `json:"unseen"`
	Warnings []string      `json:"warnings,omitempty"`
}

// Set is one set that trueup deploys.
type Set struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// Group is set if a sets file lists the set, or has done so until it was Abandoned. Current is the last commit of that
	// file's source at which the set was deployed in full, which may be later than the one that last changed it.
	Group     string `json:"group,omitempty"`
	Abandoned bool   `json:"abandoned,omitempty"`
	Current   string `json:"current,omitempty"`
	// OwnSource is set if it comes from another source than that file.
	OwnSource bool `json:"ownSource,omitempty"`
	inventory.Origin
	// Revision is the last one that reached all objects, or until one has, the first.
	Revision string `json:"revision"`
	// Unfinished is set while a rollout has begun, and has not come to its end.
	Unfinished bool `json:"unfinished,omitempty"`
	// Deployed is when a deployment last changed the set's objects.
	Deployed time.Time `json:"deployed,omitzero"`
	Waiting  *Waiting  `json:"waiting,omitempty"`
	// Pin is nil unless the set is rolled back or frozen.
	Pin *Pin `json:"pin,omitempty"`
	// Recorded is when a run last wrote the inventory.
	Recorded time.Time `json:"recorded,omitzero"`

	Objects int `json:"objects"`
	Ready   int `json:"ready"`
	// Unknown has the objects whose status says nothing that trueup understands. They do not count as ready.
	Unknown []scan.Target `json:"unknown,omitempty"`
	Drifted int           `json:"drifted"`
	// Unchecked counts the objects that were written since they last matched, of which only a pass can tell more.
	Unchecked int         `json:"unchecked"`
	Pauses    []Pause     `json:"pauses"`
	Attention []Attention `json:"attention"`
	// Deploys has the newest first.
	Deploys []inventory.Deploy `json:"deploys"`
	// Refused is known for as long as the cluster keeps the Event.
	Refused *Refusal `json:"refused,omitempty"`
	// Error says why the inventory cannot be read.
	Error string `json:"error,omitempty"`

	inGroup record.Set
	// undeployed is set if it has no inventory yet.
	undeployed bool
}

// Pin is a rollback, a freeze or both.
type Pin struct {
	inventory.PinSummary
	// Pending is set until a run has begun to deploy the rollback.
	Pending bool `json:"pending,omitempty"`
	// Text says in words who has pinned the set to what.
	Text string `json:"-"`
}

// Waiting is a revision that has not reached all objects.
type Waiting struct {
	Revision string    `json:"revision"`
	Commit   string    `json:"commit,omitempty"`
	Since    time.Time `json:"since,omitzero"`
	// Objects counts those that are held back, and Reason says why the first is.
	Objects int    `json:"objects"`
	Reason  string `json:"reason"`
}

// Attention is an object that needs it.
type Attention struct {
	scan.Target
	Problems []string `json:"problems"`
	// Unready is set if the first problem is that the object is not ready.
	Unready bool `json:"unready,omitempty"`
}

// Fault says why the report is no answer to how the sets stand, or is nil.
func (r Report) Fault() error {
	switch {
	case slices.ContainsFunc(r.Sets, func(set Set) bool { return set.Error != "" }):
		return errors.New("an inventory cannot be read")
	case r.LacksInventories() && len(r.Guarded) == 0:
		return errors.New("cannot list the inventories, which are Secrets; with rights in one namespace only, name it with -n")
	}
	return nil
}

// LacksInventories reports whether they could not be listed.
func (r Report) LacksInventories() bool {
	return slices.ContainsFunc(r.Unseen, func(unseen scan.Unseen) bool { return unseen.Resource == "secrets" }) && len(r.Sets) == 0
}

// Unsettled says why the revision in force has not reached every object and become ready, or is "".
func (s Set) Unsettled() string {
	at := slices.IndexFunc(s.Attention, func(o Attention) bool { return o.Unready })
	switch {
	case s.Error != "":
		return s.Error
	case at >= 0:
		return s.Attention[at].ID().String() + ": " + s.Attention[at].Problems[0]
	case s.Waiting != nil && !s.Waiting.Since.IsZero():
		return s.Waiting.Reason
	case s.Unfinished:
		return "its rollout has not ended"
	}
	return ""
}

// ReadSet returns the status of the one set that options name.
func ReadSet(ctx context.Context, client *cluster.Client, options Options) (Set, error) {
	if !client.Discovered() {
		if err := client.Discover(ctx); err != nil {
			return Set{}, err
		}
	}
	report := Report{Time: time.Now().UTC().Truncate(time.Second), Sets: []Set{{Namespace: options.Namespace, Name: options.Name}}}
	report.readGroups(ctx, client, options)
	report.readSets(ctx, client, options)
	return report.Sets[0], ctx.Err()
}

// Read returns the status of the sets.
func Read(ctx context.Context, client *cluster.Client, options Options) (Report, error) {
	report := Report{
		APIVersion: object.APIVersion, Kind: "Status", Time: time.Now().UTC().Truncate(time.Second),
		Sets: []Set{}, Guarded: []Guarded{}, Pauses: []Pause{}, Unseen: []scan.Unseen{},
	}
	if err := client.Discover(ctx); err != nil {
		return report, err
	}
	query := secrets.Heads(options.Namespace, options.Name)
	_, err := client.List(ctx, query, func(u *unstructured.Unstructured, _ cluster.Item) {
		if name, isHead := secrets.SetOf(u); isHead {
			report.Sets = append(report.Sets, Set{Namespace: u.GetNamespace(), Name: name})
		}
	})
	report.readGroups(ctx, client, options)
	report.readGuarded(ctx, client, options)
	switch {
	case err != nil && options.Name != "" && len(report.Guarded) == 0:
		return report, fmt.Errorf("cannot list the inventories, which are Secrets; with rights in one namespace only, name it with -n: %w", err)
	case err != nil:
		report.Unseen = append(report.Unseen, scan.UnseenBecause(query.Resource, err))
	case len(report.Sets)+len(report.Guarded) == 0 && options.Name != "":
		return report, fmt.Errorf("there is no set named %q; see trueup status", options.Name)
	}
	report.readSets(ctx, client, options)
	err = nil
	if options.Name == "" || len(report.Guarded) > 0 {
		err = report.findPauses(ctx, client, options)
	}
	slices.SortFunc(report.Unseen, func(a, b scan.Unseen) int { return strings.Compare(a.Resource, b.Resource) })
	report.Unseen = slices.Compact(report.Unseen)
	return report, cmp.Or(err, ctx.Err())
}

func (r *Report) readSets(ctx context.Context, client *cluster.Client, options Options) {
	unseen := make([][]scan.Unseen, len(r.Sets))
	var group errgroup.Group
	group.SetLimit(parallelSets)
	for i := range r.Sets {
		group.Go(func() error {
			reading := &reading{client: client, options: options, now: r.Time, set: &r.Sets[i]}
			reading.read(ctx)
			r.Sets[i].noteGroupsWait()
			unseen[i] = reading.unseen
			return nil
		})
	}
	_ = group.Wait() // A set has its own error.
	r.Unseen = append(r.Unseen, slices.Concat(unseen...)...)
}
