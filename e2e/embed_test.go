package e2e

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/trueup-gitops/trueup/drift"
	"github.com/trueup-gitops/trueup/reconcile"
	"github.com/trueup-gitops/trueup/sources"
)

// These tests call the engine as a program that embeds it does.

func (w *world) embedded(source sources.Source) reconcile.Options {
	return reconcile.Options{Cluster: w.user.Config, Namespace: w.ns, Name: "app", Source: source}
}

func TestPanicIsTheErrorOfItsSet(t *testing.T) {
	w := newWorld(t)
	var sourceCrashes, policyCrashes atomic.Bool
	options := w.embedded(sources.Func(func(_ context.Context, _, dir string) (string, error) {
		if sourceCrashes.Load() {
			panic("a bug in the source")
		}
		return "1", os.WriteFile(filepath.Join(dir, "app.yaml"), []byte(plainConfigMap("c")), 0o600)
	}))
	options.Policy = drift.PolicyFunc(func(context.Context, drift.Drift) (drift.Decision, error) {
		if policyCrashes.Load() {
			panic("a bug in the policy")
		}
		return drift.Decision{}, nil
	})
	sourceCrashes.Store(true)
	if _, err := must(reconcile.New(options))(t).Once(t.Context()); err == nil || !strings.Contains(err.Error(), "internal error") {
		t.Fatal(err)
	}

	reconciler := must(reconcile.New(options))(t)
	ended := make(chan error, 1)
	go func() { ended <- reconciler.Run(t.Context()) }()
	t.Cleanup(func() { check(t, <-ended) })
	hasCrashed := func() bool {
		return strings.Contains(string(must(json.Marshal(reconciler.Reports()))(t)), "internal error")
	}
	eventually(t, "the report has the source's crash", hasCrashed)
	sourceCrashes.Store(false)
	reconciler.Trigger()
	w.await("ConfigMap/c", "data a", "x")
	eventually(t, "the report has no error", func() bool { return !hasCrashed() })

	policyCrashes.Store(true)
	w.edit("kubectl-edit", "ConfigMap/c", `{data: {a: edited}}`)
	eventually(t, "the report has the policy's crash", hasCrashed)
	policyCrashes.Store(false)
	w.await("ConfigMap/c", "data a", "x")
}

func TestPanicInOneOfManySetsSparesTheOthers(t *testing.T) {
	s := newSetsWorld(t)
	s.push(appsOf("cart c", "shop s"))
	options := s.embedded(must(sources.New(sources.Options{URL: s.git.url}))(t))
	options.Sets = reconcile.SetsOptions{File: "trueup.yaml", Resolve: func(keys map[string][]string) (reconcile.SetOptions, error) {
		return reconcile.SetOptions{Options: reconcile.Options{Name: keys["name"][0], Path: keys["path"][0], Namespace: s.ns}}, nil
	}}
	options.Policy = drift.PolicyFunc(func(_ context.Context, d drift.Drift) (drift.Decision, error) {
		if d.Set == "cart" {
			panic("a bug in the policy")
		}
		return drift.Decision{}, nil
	})
	reconciler := must(reconcile.New(options))(t)
	ended := make(chan error, 1)
	go func() { ended <- reconciler.Run(t.Context()) }()
	t.Cleanup(func() { check(t, <-ended) })
	s.await("ConfigMap/c", "data a", "x")
	s.await("ConfigMap/s", "data a", "x")

	s.edit("kubectl-edit", "ConfigMap/c", `{data: {a: edited}}`)
	eventually(t, "the set's report has the crash", func() bool {
		return slices.ContainsFunc(reconciler.Reports(), func(r reconcile.Report) bool {
			return r.Name == "cart" && strings.Contains(string(must(json.Marshal(r))(t)), "internal error")
		})
	})
	s.git.commit(files{"apps/shop/s.yaml": configMap("s", "a: urgent")})
	reconciler.Trigger()
	s.await("ConfigMap/s", "data a", "urgent")
	s.edit("kubectl-edit", "ConfigMap/s", `{data: {a: edited}}`)
	s.await("ConfigMap/s", "data a", "urgent")
}

func TestUnreadableAgeKeyFileIsRefusedAtOnce(t *testing.T) {
	w := newWorld(t)
	options := w.embedded(must(sources.New(sources.Options{URL: w.source}))(t))
	options.AgeKeyFile = filepath.Join(w.home, "no-such-key")
	if _, err := reconcile.New(options); err == nil || !strings.Contains(err.Error(), "no-such-key") {
		t.Fatal(err)
	}
	options.AgeKeyFileOptional = true
	w.manifests(plainConfigMap("c"))
	must(must(reconcile.New(options))(t).Once(t.Context()))(t)
	w.expect("ConfigMap/c", "data a", "x")
}
