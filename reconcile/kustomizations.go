package reconcile

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/flux"
	"github.com/trueup-gitops/trueup/internal/redact"
)

// listKustomizations returns the names of the Kustomizations to guard.
func (e *engine) listKustomizations(ctx context.Context) ([]string, error) {
	if err := e.cluster.Discover(ctx); err != nil {
		return nil, err
	}
	all, err := flux.Ref(e.cluster, "")
	names := slices.Clone(e.options.Flux.Kustomizations)
	if err != nil || e.options.Flux.Selector == "" {
		return names, err
	}
	query := cluster.Query{Ref: all, Labels: e.options.Flux.labelSelector(), MetadataOnly: true}
	if _, err = e.cluster.List(ctx, query, func(u *unstructured.Unstructured, _ cluster.Item) {
		names = append(names, u.GetNamespace()+"/"+u.GetName())
	}); err != nil {
		return nil, fmt.Errorf("cannot list Kustomizations: %w", err)
	}
	if len(names) == 0 && e.daemon == nil {
		return nil, fmt.Errorf("no Kustomization matches --flux-selector %q", e.options.Flux.Selector)
	}
	return slices.Compact(slices.Sorted(slices.Values(names))), nil
}

// followKustomizations keeps a set running for each Kustomization to guard, until ctx ends.
func (d *daemon) followKustomizations(ctx context.Context) {
	for delay := time.Second; ; delay = min(2*delay, 30*time.Second) {
		_, err := d.listKustomizations(ctx)
		if err == nil || ctx.Err() != nil {
			break
		}
		if d.options.Logger.Error(redact.Printable(err.Error())); cluster.Sleep(ctx, delay) != nil {
			break
		}
	}
	if ctx.Err() != nil {
		return
	}
	var following sync.WaitGroup
	defer following.Wait()
	for _, name := range d.options.Flux.Kustomizations {
		s := d.newFluxSet(name)
		d.start(s)
		ref, _ := flux.Ref(d.cluster, name)
		following.Go(func() {
			d.cluster.Follow(ctx, cluster.Query{Ref: ref}, cluster.Follower{
				Changed: s.flux.observe,
				Live:    func(err error) { s.flux.watched.Store(err == nil) },
			})
		})
	}
	if d.options.Flux.Selector == "" {
		d.listed.Store(true)
		return
	}
	d.followSelector(ctx)
}

func (d *daemon) followSelector(ctx context.Context) {
	selected, unlisted := map[string]*set{}, map[string]*set{}
	drop := func(name string) {
		if s := selected[name]; s != nil {
			s.log.Info("no longer guarded")
			d.remove(s)
			delete(selected, name)
		}
	}
	all, _ := flux.Ref(d.cluster, "")
	d.cluster.Follow(ctx, cluster.Query{Ref: all, Labels: d.options.Flux.labelSelector()}, cluster.Follower{
		Listing: func() { unlisted = maps.Clone(selected) },
		Changed: func(u *unstructured.Unstructured, deleted bool) {
			name := u.GetNamespace() + "/" + u.GetName()
			delete(unlisted, name)
			switch s := selected[name]; {
			case slices.Contains(d.options.Flux.Kustomizations, name):
			case s != nil:
				if s.flux.observe(u, deleted); deleted {
					drop(name)
				}
			case !deleted:
				s = d.newFluxSet(name)
				s.flux.observe(u, false)
				s.flux.watched.Store(true)
				selected[name] = s
				d.start(s)
			}
		},
		Live: func(err error) {
			for name, s := range selected {
				if s.flux.watched.Store(err == nil); err == nil && unlisted[name] != nil {
					drop(name)
				}
			}
			clear(unlisted)
			d.listed.Store(true)
		},
	})
}
