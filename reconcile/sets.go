package reconcile

import (
	"context"
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/desired"
	"github.com/trueup-gitops/trueup/internal/engine"
	"github.com/trueup-gitops/trueup/internal/group"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/owner"
	"github.com/trueup-gitops/trueup/internal/pass"
	"github.com/trueup-gitops/trueup/internal/report"
	"github.com/trueup-gitops/trueup/internal/setsfile"
	"github.com/trueup-gitops/trueup/sources"
)

// SetsOptions are for a file that lists many sets. docs/reference/sets.md describes it.
type SetsOptions struct {
	// File is its path within Source, or "" if there is none.
	File string
	// Only has globs of the names of the sets to deploy. It is empty for all.
	Only []string
	// Prune deletes the objects of the sets that have left the file.
	Prune bool
	// Resolve returns the options of one set, from its keys in the file, which are named as the flags are.
	// It is required, and config.Parse provides it.
	Resolve func(keys map[string][]string) (SetOptions, error)
}

// SetOptions are those of one set of many. Of Options, only those count that the sets file has a key for.
type SetOptions struct {
	Options
	// As is the user that the set acts as, or "".
	As string
	// From is nil for a set in the source that has the file.
	From *sources.Options
}

func (o Options) checkSets() error {
	sets := o.Sets
	switch {
	case sets.File == "" && (len(sets.Only) > 0 || sets.Prune):
		return errors.New("--only and --prune-sets need --sets")
	case sets.File == "":
		return nil
	case o.Source == nil || o.foresees():
		return errors.New("--sets names a file in --source, and cannot be combined with Flux or Helm")
	case !filepath.IsLocal(sets.File):
		return fmt.Errorf("--sets %s must be a path within --source, such as trueup.yaml", sets.File)
	case sets.Resolve == nil:
		return errors.New("Sets.Resolve is required; config.Parse provides it")
	case len(o.Chart.Regenerate) > 0 && (len(sets.Only) != 1 || len(validation.IsDNS1123Label(sets.Only[0])) > 0):
		return errors.New("--regenerate is for one set; name it with --only")
	}
	for _, glob := range sets.Only {
		if glob == "" || object.CheckGlob(glob) != nil {
			return fmt.Errorf("--only %q must be a set's name, or a glob such as team-*", glob)
		}
	}
	return nil
}

func (o Options) group(e *engine.Engine, onReport func(report.Report)) *group.Group {
	return group.New(group.Config{
		Name: o.Name, Namespace: o.Namespace, Source: o.Source, File: path.Clean(filepath.ToSlash(o.Sets.File)), Only: o.Sets.Only,
		PruneSets: o.Sets.Prune, RemovesAny: o.MaxPrune == "100%", DryRun: o.DryRun, Interval: o.Interval, Timeout: o.Timeout, ScratchDir: o.ScratchDir,
		Resolve: o.blueprint, Engine: e, Log: o.Logger, OnReport: onReport,
	})
}

func (o Options) blueprint(keys setsfile.Keys, own []string) (group.Blueprint, error) {
	resolved, err := o.Sets.Resolve(keys)
	if err != nil {
		return group.Blueprint{}, err
	}
	set := resolved.withDefaults()
	set.Source, set.Cluster, set.Sets = o.Source, o.Cluster, SetsOptions{}
	set.DryRun = set.DryRun || o.DryRun
	set.LeaderElection = false
	set.keyServices = o.keyServices
	if !slices.Contains(o.Sets.Only, set.Name) {
		set.Chart.Regenerate = nil
	}
	if err := set.validate(); err != nil {
		return group.Blueprint{}, err
	}
	var recipients []string
	if keys["as"] != nil || keys[setsfile.RecipientsKey] != nil {
		recipients = append([]string{}, keys[setsfile.RecipientsKey]...)
	}
	isOwn := func(key string) bool { return slices.Contains(own, key) }
	spareVars := !isOwn("var")
	spareValues := !isOwn("values") && !isOwn("set") && !isOwn("set-string") && len(set.Chart.Regenerate) == 0
	return group.Blueprint{Settings: set.settings(true), As: resolved.As, From: resolved.From, NewSource: func(client *cluster.Client) *desired.Source {
		source := set.source(client)
		source.Recipients, source.SpareVars, source.SpareValues = recipients, spareVars, spareValues
		return source
	}}, nil
}

// passOverGroup gives each set the whole of its --timeout, from when its turn comes.
func (r *Reconciler) passOverGroup(ctx context.Context) []report.Report {
	e := r.newEngine(r.cluster)
	e.OnProgress = nil // The sets would take turns at one line.
	defer e.Events.Close()
	sets := r.options.group(e, nil)
	defer sets.Close()
	turns := newTurns(true)
	var runners sync.Map
	return sets.Once(ctx, func(member owner.Set, wait bool) report.Report {
		settings := r.options.settingsOf(member)
		known, _ := runners.LoadOrStore(member, sync.OnceValue(func() *pass.Runner {
			return pass.NewRunner(e.NewSet(member, settings, nil, r.options.Logger))
		}))
		runner, _ := known.(func() *pass.Runner)
		defer turns.take(ctx)()
		ctx, cancel := context.WithTimeout(ctx, settings.Timeout)
		defer cancel()
		return runner().Pass(ctx, pass.Request{Full: settings.FullCheck, Wait: wait}).Report
	})
}
