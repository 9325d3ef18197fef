// Package status is the one model of how every set stands, which status, history, wait and the page all show. Read makes
// it from the inventories and the objects as they are now, and Running from what a daemon has in memory. Neither writes.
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
	"github.com/trueup-gitops/trueup/internal/inventory/secrets"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/scan"
)

const parallelSets = 8

// ErrNoSet means that the name is that of no set.
var ErrNoSet = errors.New("there is no set")

// Options say which sets.
type Options struct {
	// Namespace and Name are "" for all.
	Namespace, Name string
	// Tools are as for a scan.
	Tools    []string
	MaxPause time.Duration
	// HealthRules win over those that a set's last run had.
	HealthRules health.Rules
	// Wants, unless nil, picks the sets, by their names and what their group says of them.
	Wants func(Set) bool
	// Judges, unless nil, picks those whose objects are read, by their inventories. Nothing beside Flux and Helm is read then.
	Judges func(Set) bool
	// SparesCauses leaves the Pods and Events of what is not ready unread.
	SparesCauses bool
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

// ReadSet returns the status of the one set that options name, and what could not be read for it.
func ReadSet(ctx context.Context, client *cluster.Client, options Options) (Set, []scan.Unseen, error) {
	if err := discover(ctx, client); err != nil {
		return Set{}, nil, err
	}
	report := Report{Time: time.Now().UTC().Truncate(time.Second), Sets: []Set{{Namespace: options.Namespace, Name: options.Name}}}
	report.readGroups(ctx, client, options)
	report.readSets(ctx, client, options)
	return report.Sets[0], report.Unseen, ctx.Err()
}

// Read returns the status of the sets.
func Read(ctx context.Context, client *cluster.Client, options Options) (Report, error) {
	report := Report{
		APIVersion: object.APIVersion, Kind: "Status", Time: time.Now().UTC().Truncate(time.Second),
		Sets: []Set{}, Guarded: []Guarded{}, Pauses: []Pause{}, Unseen: []scan.Unseen{},
	}
	if err := discover(ctx, client); err != nil {
		return report, err
	}
	query := secrets.Heads(options.Namespace, options.Name)
	_, err := client.List(ctx, query, func(u *unstructured.Unstructured, _ cluster.Item) {
		if name, isHead := secrets.SetOf(u); isHead {
			report.Sets = append(report.Sets, Set{Namespace: u.GetNamespace(), Name: name})
		}
	})
	report.readGroups(ctx, client, options)
	if options.Judges == nil {
		report.readGuarded(ctx, client, options)
	}
	switch {
	case err != nil && (options.Name != "" || options.Judges != nil) && len(report.Guarded) == 0:
		return report, fmt.Errorf("cannot list the inventories, which are Secrets; with rights in one namespace only, name it with -n: %w", err)
	case err != nil:
		report.Unseen = append(report.Unseen, scan.UnseenBecause(query.Resource, err))
	case len(report.Sets)+len(report.Guarded) == 0 && options.Name != "":
		return report, fmt.Errorf("%w named %q; see trueup status", ErrNoSet, options.Name)
	}
	if options.Wants != nil {
		report.Sets = slices.DeleteFunc(report.Sets, func(set Set) bool { return !options.Wants(set) })
	}
	report.readSets(ctx, client, options)
	err = nil
	if (options.Name == "" && options.Judges == nil) || len(report.Guarded) > 0 {
		err = report.findPauses(ctx, client, options)
	}
	slices.SortFunc(report.Unseen, func(a, b scan.Unseen) int { return strings.Compare(a.Resource, b.Resource) })
	report.Unseen = slices.Compact(report.Unseen)
	return report, cmp.Or(err, ctx.Err())
}

func discover(ctx context.Context, client *cluster.Client) error {
	if client.Discovered() {
		return nil
	}
	return client.Discover(ctx)
}

func (r *Report) readSets(ctx context.Context, client *cluster.Client, options Options) {
	unseen := make([][]scan.Unseen, len(r.Sets))
	if len(r.Sets) == 0 {
		return
	}
	refusals, unseenEvents := readRefusals(ctx, client, options.Namespace)
	var group errgroup.Group
	group.SetLimit(parallelSets)
	for i := range r.Sets {
		group.Go(func() error {
			reading := &reading{client: client, options: options, account: newAccount(&r.Sets[i], r.Time, options.MaxPause)}
			reading.refusals = refusals[record.Key(r.Sets[i].Namespace, r.Sets[i].Name)]
			reading.read(ctx)
			r.Sets[i].noteGroupsWait()
			unseen[i] = reading.unseen
			return nil
		})
	}
	_ = group.Wait() // A set has its own error.
	r.Unseen = slices.Concat(r.Unseen, unseenEvents, slices.Concat(unseen...))
}
