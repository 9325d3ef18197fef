// Package pin is the commands that roll a set back, freeze it and resume it. They write only to the set's inventory,
// and a daemon or the next run does the rest.
package pin

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/inventory/secrets"
	"github.com/trueup-gitops/trueup/internal/list"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/redact"
)

// maxReason bounds what a pin keeps of --reason.
const maxReason = 256

// Request is one command.
type Request struct {
	// Command is "rollback", "freeze" or "resume".
	Command string
	// Names is empty for all sets. Namespace is "" for any.
	Names     []string
	Namespace string
	// To is "" for the default. For is zero for a freeze without an end.
	To     string
	For    time.Duration
	Reason string
	DryRun bool
}

// Report is a command's result. Its JSON is trueup's output.
type Report struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Command    string `json:"command"`
	DryRun     bool   `json:"dryRun"`
	Sets       []Set  `json:"sets"`
}

// Set is what a command has done to one set.
type Set struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// Pin is the one that the set has now, or nil.
	Pin *inventory.PinSummary `json:"pin,omitempty"`
	// Result says in words what was done.
	Result string `json:"result,omitempty"`
	// Changes has what a rollback changes back, as far as the history names it. More is set if that is not all.
	Changes  []inventory.Change `json:"changes,omitempty"`
	More     bool               `json:"more,omitempty"`
	Warnings []string           `json:"warnings,omitempty"`
	Error    string             `json:"error,omitempty"`
}

// Fault is nil unless some set is not as was asked.
func (r Report) Fault() error {
	failed := list.Where(r.Sets, func(s Set) bool { return s.Error != "" })
	switch {
	case len(failed) == 0:
		return nil
	case len(r.Sets) == 1:
		return errors.New(failed[0].Error)
	}
	return fmt.Errorf("%d of %d sets are left as they were, such as %s: %s", len(failed), len(r.Sets), failed[0].Name, failed[0].Error)
}

// Run carries a command out. If a name is wrong, it changes no set.
func Run(ctx context.Context, client *cluster.Client, request Request) (Report, error) {
	report := Report{APIVersion: object.APIVersion, Kind: "Pins", Command: request.Command, DryRun: request.DryRun}
	var err error
	if report.Sets, err = find(ctx, client, request); err != nil {
		return report, err
	}
	order := inventory.Order{Since: time.Now().UTC(), By: client.User(ctx), Reason: redact.Shorten(request.Reason, maxReason)}
	change := map[string]func(*Set, *inventory.Draft, inventory.Order) error{
		"rollback": request.rollBack, "freeze": request.freeze, "resume": request.resume,
	}[request.Command]
	for _, round := range inRounds(ctx, client, request, report.Sets) {
		var work errgroup.Group
		work.SetLimit(16)
		for _, set := range round {
			work.Go(func() error {
				if err := set.change(ctx, client, request.DryRun, func(draft *inventory.Draft) error { return change(set, draft, order) }); err != nil {
					*set = Set{Namespace: set.Namespace, Name: set.Name, Error: err.Error()}
				}
				return nil
			})
		}
		_ = work.Wait() // Each set has its own error.
	}
	return report, nil
}

func (s *Set) change(ctx context.Context, client *cluster.Client, dryRun bool, change func(*inventory.Draft) error) error {
	stored := secrets.Open(client, s.Namespace, s.Name, dryRun)
	if err := stored.Refresh(ctx); err != nil {
		return err
	}
	err := stored.Transact(ctx, func(draft *inventory.Draft) error {
		*s = Set{Namespace: s.Namespace, Name: s.Name}
		if stored.Head() == nil {
			return errors.New("it has just been removed")
		}
		return change(draft)
	})
	if pin := stored.Pin(); pin.IsSet() {
		s.Pin = new(pin.Summary())
	}
	return err
}

func (r Request) freeze(set *Set, draft *inventory.Draft, order inventory.Order) error {
	pin := draft.Pin()
	pin.Freeze = inventory.Freeze{Order: order}
	if r.For > 0 {
		pin.Freeze.Until = order.Since.Add(r.For + time.Second - 1).Truncate(time.Second)
	}
	pin.Told = false
	draft.SetPin(pin, inventory.PinChange{Kind: inventory.Frozen, Order: order, Until: pin.Freeze.Until})
	set.Result = pin.String()
	if inForce := draft.Revisions(); inForce.IsUnfinished() && !pin.Rollback.IsSet() {
		set.Warnings = []string{"the rollout of " + inForce.Rendering().Name() + " has not ended, and stops where it is"}
	}
	if draft.Revisions().Recipe.Digest == "" {
		set.Warnings = append(set.Warnings, "an earlier release of trueup last ran this set, and that release ignores pins; "+
			"upgrade its daemon or pipeline, or stop it")
	}
	return nil
}

func (r Request) resume(set *Set, draft *inventory.Draft, order inventory.Order) error {
	pin := draft.Pin().At(order.Since)
	if !pin.IsSet() {
		set.Result = "not pinned"
		return nil
	}
	draft.SetPin(inventory.Pin{}, inventory.PinChange{Kind: inventory.Resumed, Order: order})
	set.Result = "resumed; it was " + pin.String()
	if pin.Holds != "" && pin.Rollback.IsSet() && !pin.Freeze.IsSet() {
		set.Warnings = []string{pin.Holds + " is deployed next, though " + pin.Why}
	} else if pin.Rollback.IsSet() {
		set.Warnings = []string{"the rollback has ended too, so the newest revision is deployed next, mended or not"}
	}
	return nil
}
