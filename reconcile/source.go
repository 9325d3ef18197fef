package reconcile

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/apply"
	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/ownership"
	"github.com/trueup-gitops/trueup/internal/render"
	"github.com/trueup-gitops/trueup/internal/sops"
	"github.com/trueup-gitops/trueup/internal/tree"
)

// sourceProvider gives a set the desired state of a source.
type sourceProvider struct {
	*set
	planner *apply.Planner
	// newest is the latest revision, rendered or not. A broken one is remembered too, and not fetched again.
	newest rendering
	// applied has, while a revision stands halfway, the manifests of before it.
	applied map[object.ID]*object.Manifest
	// revisited is the earlier revision that was fetched for them.
	revisited string
	// inventoryLive is set while a watch keeps the inventory up to date.
	inventoryLive atomic.Bool
}

type rendering struct {
	revision, ageKeys string
	result            render.Result
	err               error
	snapshot          *snapshot
}

func (e *engine) newSourceSet() *set {
	o := e.options
	s := e.newSet(o.Name, inventory.Open(e.cluster, o.Namespace, o.Name, o.DryRun))
	s.self, s.selector = o.FieldManager, sourceSelector(o)
	s.provider = &sourceProvider{set: s, planner: &apply.Planner{
		Cluster: e.cluster, Rules: ownership.NewRules(o.FieldManager, o.OverrideManagers),
		Labels:          map[string]string{object.SetNameLabel: o.Name, object.SetNamespaceLabel: o.Namespace},
		ReportConflicts: o.ReportConflicts, Recreate: o.Recreate, DropUnknown: o.DropUnknownFields,
	}}
	return s
}

func sourceSelector(o Options) string {
	return object.SetNameLabel + "=" + o.Name + "," + object.SetNamespaceLabel + "=" + o.Namespace
}

func (p *sourceProvider) pauseCarrier() (cluster.Ref, *unstructured.Unstructured) {
	return p.inventory.Ref(), p.inventory.Head()
}

func (p *sourceProvider) refresh(ctx context.Context) error { return p.inventory.Refresh(ctx) }

func (p *sourceProvider) pass(ctx context.Context, full bool) Report {
	discovered := p.cluster.Discovered() && p.daemon != nil
	var clusterErr error
	var reading sync.WaitGroup
	reading.Go(func() {
		if !discovered {
			clusterErr = p.cluster.Discover(ctx)
		}
		if clusterErr == nil && !p.inventoryLive.Load() {
			clusterErr = p.inventory.Refresh(ctx)
		}
	})
	sourceErr := p.fetchNewest(ctx)
	reading.Wait()

	report := newReport(p.name, p.options.DryRun)
	var snap *snapshot
	if sourceErr == nil {
		report.Revision, sourceErr = p.newest.revision, p.newest.err
	}
	if sourceErr == nil && clusterErr == nil {
		snap, sourceErr = p.place(ctx, &p.newest, discovered)
	}
	if clusterErr != nil || (sourceErr != nil && p.daemon == nil) {
		report.fail(errors.Join(sourceErr, clusterErr))
		return report
	}
	if sourceErr == nil {
		current, before := p.newPass(snap, full), p.inForce.Load()
		if report = current.run(ctx); !current.refused {
			p.rememberApplied(before)
			return report
		}
	}
	report.fail(sourceErr)
	return p.fallBack(report, snap, full)
}

func (p *sourceProvider) fetchNewest(ctx context.Context) error {
	return p.fetch(ctx, &p.newest, func(have, dir string) (string, error) { return p.options.Source.Fetch(ctx, have, dir) })
}

// fetch brings into up to date. It renders only a revision that is new, or when the age keys have changed.
func (p *sourceProvider) fetch(ctx context.Context, into *rendering, get func(have, dir string) (string, error)) error {
	keys, keysDigest, err := readAgeKeys(p.options.AgeKeyFile)
	if err != nil {
		return err
	}
	have := into.revision
	if keysDigest != into.ageKeys || (into.err != nil && p.options.AllowRemoteBases) {
		have = ""
	}
	dir, remove, err := tree.Scratch(p.options.ScratchDir)
	if err != nil {
		return err
	}
	defer remove()
	revision, err := get(have, dir)
	switch {
	case err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded):
		return fmt.Errorf("%w (after --timeout %s)", err, p.options.Timeout)
	case err != nil:
		return err
	case revision == "":
		return errors.New("the source returned no revision")
	case revision == have:
		return nil
	}
	if err := tree.RemoveIgnored(dir); err != nil {
		return err
	}
	next := rendering{revision: revision, ageKeys: keysDigest}
	next.result, next.err = render.Render(ctx, render.Options{Root: dir, Path: p.options.Path, Vars: p.options.Vars, Keys: keys, AllowRemoteBases: p.options.AllowRemoteBases})
	if ctx.Err() != nil {
		return errors.Join(next.err, ctx.Err())
	}
	if next.err == nil && len(next.result.Manifests) == 0 && !p.options.AllowEmpty {
		next.err = errors.New("the source renders no objects; check --path, or pass --allow-empty if that is meant")
	}
	*into = next
	return nil
}

// place returns the rendering's snapshot. If discovery may be out of date and a kind is missing, it asks again.
func (p *sourceProvider) place(ctx context.Context, r *rendering, rediscover bool) (*snapshot, error) {
	if rediscover && !p.servesAll(r.result.Manifests) {
		if err := p.cluster.Discover(ctx); err != nil {
			return nil, err
		}
	}
	if r.snapshot != nil && !r.snapshot.unplaced {
		return r.snapshot, nil
	}
	snap, err := p.newSnapshot(r.revision, r.result.Manifests, p.planner)
	if err != nil {
		return nil, err
	}
	snap.warnings = append(snap.warnings, r.result.Warnings...)
	r.snapshot = snap
	return snap, nil
}

func readAgeKeys(file string) (keys sops.Keys, digest string, err error) {
	if file == "" {
		return keys, "", nil
	}
	data, err := os.ReadFile(file)
	if err == nil {
		err = keys.Add(data)
	}
	if err != nil {
		return keys, "", fmt.Errorf("--sops-age-key-file %s: %w", file, err)
	}
	return keys, object.Digest(data), nil
}

// follow keeps the inventory up to date by a watch, so that an idle pass needs no request and a pause of the whole
// set is seen at once.
func (p *sourceProvider) follow(ctx context.Context) {
	var pause string
	var behind bool
	p.cluster.Follow(ctx, cluster.Query{Ref: p.inventory.Ref(), MetadataOnly: true}, cluster.Follower{
		Listing: func() { behind = true },
		Changed: func(u *unstructured.Unstructured, deleted bool) {
			if behind = false; deleted || !p.inventory.Knows(u.GetResourceVersion()) {
				behind = p.inventory.Refresh(ctx) != nil
			}
			p.inventoryLive.Store(!behind)
			if latest := u.GetAnnotations()[object.PauseKey]; latest != pause || deleted {
				pause = latest
				p.trigger()
			}
		},
		Live: func(err error) {
			if err == nil && behind {
				behind = p.inventory.Refresh(ctx) != nil
			}
			p.inventoryLive.Store(err == nil && !behind)
		},
	})
}
