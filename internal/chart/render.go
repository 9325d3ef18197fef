package chart

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/confine"
	"github.com/trueup-gitops/trueup/internal/generated"
	"github.com/trueup-gitops/trueup/internal/object"
)

// The limits on a rendering. docs/reference/charts.md states them.
const (
	maxRunTime   = 10 * time.Second
	maxTotalTime = 2 * time.Minute
	maxMemory    = 512 << 20
	maxOutput    = 64 << 20
)

// ErrLimit marks a chart that is past a limit. Rendering it again would only cost the same.
var ErrLimit = errors.New("is past a limit")

// Release is what a chart is rendered for.
type Release struct {
	Name, Namespace string
	// Number is .Release.Revision.
	Number               int
	Upgrade              bool
	SkipSchema, SkipCRDs bool
}

// Locate gives an object that names no namespace the release's, whether or not its kind has one. So a rendering knows an
// object by the same ID before and after the cluster serves its kind.
func (r Release) Locate(id object.ID) object.ID {
	if id.Namespace == "" {
		id.Namespace = r.Namespace
	}
	return id
}

// Rendered is what a chart comes to.
type Rendered struct {
	Objects  []Object
	Warnings []string
	// Memory is what the set is to keep for the next rendering.
	Memory Memory
	// Kept has the set's objects that the rendering lacks, and that are not to be pruned for that, each with the reason.
	Kept map[object.ID]string
	// ReadBack has the Secrets and ConfigMaps that the chart both renders and looks up, each with the resourceVersion
	// that the rendering saw.
	ReadBack map[object.ID]string
	Expiries []generated.Expiry
}

// task is all that the worker is given.
type task struct {
	Chart   *Chart
	Release Release
	Values  Values
	Cluster capabilities
	Past    *Past
}

// result is what the worker returns. Fault is the message of its error.
type result struct {
	Rendered
	Fault string
	// MayPass is set if the cluster is at fault, and PastLimit if the output is too large.
	MayPass, PastLimit bool
}

// worker runs the templates in a process of its own, as nothing else can stop one.
var worker = &confine.Work[task, result, question, answer]{
	Name: "chart", Limits: confine.Limits{Step: maxRunTime, Total: maxTotalTime, Memory: maxMemory}, Do: work,
}

func init() { worker.Serve() }

// Render runs the chart's templates. It only reads from the cluster. past is nil if another program is to deploy the
// chart, which then generates its own values.
func (c *Chart) Render(ctx context.Context, client *cluster.Client, release Release, values Values, past *Past) (*Rendered, error) {
	served, err := capabilitiesOf(ctx, client)
	if err != nil {
		return nil, fmt.Errorf("what the chart %s asks about the cluster %w: %w", c.Name, ErrFetch, err)
	}
	done, err := worker.Run(ctx, task{Chart: c, Release: release, Values: values, Cluster: served, Past: past},
		func(q question) answer { return q.put(ctx, client) })
	const remedy = "look for a template that loops or includes itself, and for YAML aliases"
	switch {
	case errors.Is(err, confine.ErrTime):
		return nil, fmt.Errorf("the chart %s %w: its templates take more than %s of processor time for one run, or %s for all; %s",
			c.Name, ErrLimit, maxRunTime, maxTotalTime, remedy)
	case errors.Is(err, confine.ErrMemory):
		return nil, fmt.Errorf("the chart %s %w: it takes more than %d MiB of memory to render; %s", c.Name, ErrLimit, maxMemory>>20, remedy)
	case err != nil:
		return nil, fmt.Errorf("the chart %s did not finish rendering: %w", c.Name, err)
	case done.PastLimit:
		return nil, fmt.Errorf("the chart %s %w: it renders more than %d MiB; %s", c.Name, ErrLimit, maxOutput>>20, remedy)
	case done.MayPass:
		return nil, fmt.Errorf("what the chart %s asks about the cluster %w: %s", c.Name, ErrFetch, done.Fault)
	case done.Fault != "":
		return nil, errors.New(done.Fault)
	}
	return &done.Rendered, nil
}
