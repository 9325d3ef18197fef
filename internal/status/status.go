// Package status tells how every set stands, from the inventories and the objects as they are now. It needs no source
// and no daemon, and writes nothing.
package status

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/cluster"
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
	inventory.Origin
	Revision string `json:"revision"`
	// Unfinished is set if the revision has not reached all objects.
	Unfinished bool      `json:"unfinished,omitempty"`
	Deployed   time.Time `json:"deployed,omitzero"`
	// Recorded is when a run last wrote the inventory.
	Recorded time.Time `json:"recorded,omitzero"`

	Objects int `json:"objects"`
	Ready   int `json:"ready"`
	Drifted int `json:"drifted"`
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
}

// Attention is an object that needs it.
type Attention struct {
	scan.Target
	Problems []string `json:"problems"`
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
			unseen[i] = reading.unseen
			return nil
		})
	}
	_ = group.Wait() // A set has its own error.
	r.Unseen = append(r.Unseen, slices.Concat(unseen...)...)
}
