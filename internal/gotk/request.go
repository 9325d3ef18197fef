package gotk

import (
	"context"
	"fmt"
	"time"

	"github.com/fluxcd/pkg/apis/meta"
	"go.uber.org/zap"

	"github.com/trueup-gitops/trueup/internal/cluster"
)

// requestInterval is the least time between two requests that Flux reconcile one object.
const requestInterval = 2 * time.Second

// Request has Flux asked to reconcile. It never blocks: the request is sent by Follow, or else by Flush.
func (g *Guard[T]) Request() { g.runDue.Raise() }

// Flush sends the request that waits, if any.
func (g *Guard[T]) Flush(ctx context.Context) error {
	select {
	case <-g.runDue:
		return g.sendRequest(ctx)
	default:
		return nil
	}
}

func (g *Guard[T]) sendRequests(ctx context.Context) {
	g.runDue.Each(ctx, func() {
		if err := g.sendRequest(ctx); err != nil && ctx.Err() == nil {
			g.Log.Error("cannot hand work to Flux", zap.Error(err))
		}
		_ = cluster.Sleep(ctx, requestInterval) // Each ends with ctx.
	})
}

func (g *Guard[T]) sendRequest(ctx context.Context) error {
	ref, err := g.kind.Ref(g.Cluster, g.Name)
	if err != nil {
		return err
	}
	annotations := map[string]string{meta.ReconcileRequestAnnotation: time.Now().Format(time.RFC3339Nano)}
	// Under this name Flux does not take the annotation away when it manages the object itself.
	if _, err = g.Cluster.PatchMetadata(ctx, ref, "", map[string]any{"annotations": annotations}, "trueup"); err != nil {
		return fmt.Errorf("cannot ask Flux to reconcile %s: %w", g.Name, err)
	}
	return nil
}
