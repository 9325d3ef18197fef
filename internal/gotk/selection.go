package gotk

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/owner"
	"github.com/trueup-gitops/trueup/internal/redact"
)

// Selection is the objects of one kind that are to be guarded.
type Selection struct {
	Kind    Kind
	Cluster *cluster.Client
	// Names are written namespace/name. Selector is a label selector, or "*" for all.
	Names    []string
	Selector string
	Log      *zap.Logger
}

// Member is the set that one Kustomization or HelmRelease owns.
type Member interface {
	owner.Set
	// Observe takes the object from its watch. It is nil if the object is gone.
	Observe(*unstructured.Unstructured)
	// Watched says whether a watch keeps the object up to date.
	Watched(bool)
}

// List returns the names. A selector that finds nothing is owner.ErrNone.
func (s Selection) List(ctx context.Context) ([]string, error) {
	if err := s.Cluster.Discover(ctx); err != nil {
		return nil, err
	}
	all, err := s.Kind.Ref(s.Cluster, "")
	if errors.Is(err, errNotInstalled) && len(s.Names) == 0 {
		return nil, owner.None(err)
	}
	names := slices.Clone(s.Names)
	if err != nil || s.Selector == "" {
		return names, err
	}
	query := cluster.Query{Ref: all, Labels: owner.LabelSelector(s.Selector), MetadataOnly: true}
	_, err = s.Cluster.List(ctx, query, func(u *unstructured.Unstructured, _ cluster.Item) { names = append(names, nameOf(u)) })
	if err != nil {
		return nil, fmt.Errorf("cannot list %ss: %w", s.Kind.GVK.Kind, err)
	}
	if len(names) == 0 {
		return nil, owner.None(fmt.Errorf("no %s matches %s %q", s.Kind.GVK.Kind, s.Kind.SelectorFlag, s.Selector))
	}
	return slices.Compact(slices.Sorted(slices.Values(names))), nil
}

func nameOf(u *unstructured.Unstructured) string { return u.GetNamespace() + "/" + u.GetName() }

// Await returns once the objects can be listed, or ctx ends. The kind of a selector may be installed later or never.
// The roster is then told that there are no sets, so that the daemon can become ready.
func (s Selection) Await(ctx context.Context, roster owner.Roster) error {
	warned := false
	for delay := time.Second; ctx.Err() == nil; delay = min(2*delay, 30*time.Second) {
		_, err := s.List(ctx)
		none := errors.Is(err, owner.ErrNone)
		switch {
		case err == nil, ctx.Err() != nil, none && !errors.Is(err, errNotInstalled):
			return ctx.Err()
		case !none:
			s.Log.Error(redact.Printable(err.Error()))
		case !warned:
			s.Log.Warn(redact.Printable(err.Error()))
			roster.Listed()
			warned = true
		}
		_ = cluster.Sleep(ctx, delay) // The loop ends with ctx.
	}
	return ctx.Err()
}

// Follow keeps a member on the roster for each object, until ctx ends. Await must have succeeded.
func (s Selection) Follow(ctx context.Context, roster owner.Roster, newMember func(name string, u *unstructured.Unstructured) Member) {
	var following sync.WaitGroup
	defer following.Wait()
	for _, name := range s.Names {
		member := newMember(name, nil)
		roster.Add(member)
		following.Go(func() { s.followNamed(ctx, name, member) })
	}
	if s.Selector == "" {
		roster.Listed()
		return
	}
	selected, unlisted := map[string]Member{}, map[string]Member{}
	dismiss := func(name string) {
		selected[name].Observe(nil)
		roster.Remove(selected[name])
		delete(selected, name)
	}
	all, _ := s.Kind.Ref(s.Cluster, "")
	s.Cluster.Follow(ctx, cluster.Query{Ref: all, Labels: owner.LabelSelector(s.Selector)}, cluster.Follower{
		Listing: func() { unlisted = maps.Clone(selected) },
		Changed: func(u *unstructured.Unstructured, deleted bool) {
			name := nameOf(u)
			delete(unlisted, name)
			switch member := selected[name]; {
			case slices.Contains(s.Names, name):
			case member != nil && deleted:
				dismiss(name)
			case member != nil:
				member.Observe(u)
			case !deleted:
				selected[name] = newMember(name, u)
				selected[name].Watched(true)
				roster.Add(selected[name])
			}
		},
		Live: func(err error) {
			for name, member := range selected {
				member.Watched(err == nil)
				if err == nil && unlisted[name] != nil {
					dismiss(name)
				}
			}
			clear(unlisted)
			roster.Listed()
		},
	})
}

func (s Selection) followNamed(ctx context.Context, name string, member Member) {
	ref, _ := s.Kind.Ref(s.Cluster, name)
	unlisted := false
	s.Cluster.Follow(ctx, cluster.Query{Ref: ref}, cluster.Follower{
		Listing: func() { unlisted = true },
		Changed: func(u *unstructured.Unstructured, deleted bool) {
			unlisted = false
			if deleted {
				u = nil
			}
			member.Observe(u)
		},
		Live: func(err error) {
			if err == nil && unlisted { // It was deleted while the watch was down.
				unlisted = false
				member.Observe(nil)
			}
			member.Watched(err == nil)
		},
	})
}
