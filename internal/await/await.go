// Package await waits until a commit, or a rollback, is deployed and ready. It only reads.
package await

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/trueup-gitops/trueup/internal/apierror"
	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/list"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/status"
)

const pollInterval = time.Second

// Request is one command.
type Request struct {
	// Names are those of sets. With neither them nor Kustomizations, it is for all sets of the checkout's repository.
	Names, Kustomizations []string
	Revision              string
	// Folder is in the checkout, if there is one.
	Folder  string
	Status  status.Options
	Timeout time.Duration
	// Progress is told what is waited for, whenever that changes.
	Progress func(string)
}

// Report is the command's result. Its JSON is trueup's output.
type Report struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	// Revision is the commit or the digest that was waited for.
	Revision string     `json:"revision"`
	Sets     []Standing `json:"sets"`
	Warnings []string   `json:"warnings,omitempty"`
}

// State is how far a set has come.
type State string

// The states. A set is Skipped if it comes from another repository.
const (
	Ready   State = "ready"
	Waiting State = "waiting"
	Failed  State = "failed"
	Skipped State = "skipped"
)

// Standing is one set.
type Standing struct {
	// Kind is "" for a set of trueup's, and else Kustomization or HelmRelease.
	Kind      string `json:"kind,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
	// Revision is the one that it has.
	Revision string `json:"revision,omitempty"`
	State    State  `json:"state"`
	Reason   string `json:"reason,omitempty"`
}

func (s Standing) String() string {
	name := s.Name
	if s.Namespace != "" {
		name = s.Namespace + "/" + name
	}
	if s.Kind != "" {
		name = s.Kind + " " + name
	}
	return name
}

func (s Standing) as(state State, reason string) Standing {
	s.State, s.Reason = state, reason
	return s
}

// look reads how all that is waited for stands.
type look func(ctx context.Context) (sets []Standing, warnings []string, err error)

// Run returns once all is ready, something has failed, or ctx ends. Only in the first case is there no error.
func Run(ctx context.Context, client *cluster.Client, request Request) (Report, error) {
	report := Report{APIVersion: object.APIVersion, Kind: "Wait", Sets: []Standing{}}
	wanted, err := findGoal(request.Folder, request.Revision)
	if err != nil {
		return report, err
	}
	report.Revision = wanted.name
	look := newSetsWatch(client, request, wanted).look
	if len(request.Kustomizations) > 0 {
		look = newFluxWatch(client, request, wanted).look
	}
	waitsFor := "the API server: it has not answered"
	for said := ""; ; {
		began := time.Now()
		err := report.update(ctx, client, look)
		failed, waiting := report.summary(Failed), report.summary(Waiting)
		switch {
		case ctx.Err() != nil:
		case err != nil && !apierror.MayPass(err):
			return report, err
		case err != nil:
			waitsFor = "the API server: " + err.Error()
		case failed != "":
			return report, fmt.Errorf("%s has not landed: %s", wanted, failed)
		case waiting == "":
			return report, nil
		default:
			waitsFor = waiting
		}
		if waitsFor != said && ctx.Err() == nil {
			request.Progress("waiting for " + waitsFor)
			said = waitsFor
		}
		// A look that takes long is not followed by the next at once, or many sets would keep the server busy.
		if cluster.Sleep(ctx, max(pollInterval, time.Since(began))) != nil {
			if errors.Is(ctx.Err(), context.Canceled) {
				return report, fmt.Errorf("interrupted while waiting for %s", waitsFor)
			}
			return report, fmt.Errorf("%s has not landed within --timeout %s: %s", wanted, request.Timeout, waitsFor)
		}
	}
}

// update leaves the report as it was if the look fails or is cut short.
func (r *Report) update(ctx context.Context, client *cluster.Client, look look) error {
	if err := client.Discover(ctx); err != nil { // The commit may bring new kinds.
		return err
	}
	sets, warnings, err := look(ctx)
	if err == nil && ctx.Err() == nil {
		r.Sets, r.Warnings = sets, slices.Compact(slices.Sorted(slices.Values(warnings)))
	}
	return err
}

// summary describes the first set in a state, and counts the others. It is "" if there is none.
func (r Report) summary(state State) string {
	sets := list.Where(r.Sets, func(s Standing) bool { return s.State == state })
	switch len(sets) {
	case 0:
		return ""
	case 1:
		return fmt.Sprintf("%s: %s", sets[0], sets[0].Reason)
	}
	return fmt.Sprintf("%s: %s (and %d more)", sets[0], sets[0].Reason, len(sets)-1)
}
