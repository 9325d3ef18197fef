package reconcile

import (
	"context"
	"errors"

	"github.com/trueup-gitops/trueup/drift"
	"github.com/trueup-gitops/trueup/internal/group"
	"github.com/trueup-gitops/trueup/internal/keep"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/proposal"
	"github.com/trueup-gitops/trueup/internal/standalone"
	"github.com/trueup-gitops/trueup/internal/tree"
	"github.com/trueup-gitops/trueup/sources"
)

// KeepOptions say what Keep writes, and where.
type KeepOptions struct {
	// Folder is where Options.Source, which must be a folder, is on disk.
	Folder string
	// Objects are written KIND/NAME. Without any, the edits of all objects are kept.
	Objects []string
	// DryRun changes no file.
	DryRun bool
}

// Kept is what Keep has written, or why it has written nothing. Its JSON is trueup's output.
type Kept struct {
	APIVersion string       `json:"apiVersion"`
	Kind       string       `json:"kind"`
	DryRun     bool         `json:"dryRun"`
	Objects    []KeptObject `json:"objects"`
	// Files are those that change, from the top of the source, and Diff is how.
	Files    []string `json:"files"`
	Diff     string   `json:"diff"`
	Warnings []string `json:"warnings,omitempty"`
}

// KeptObject is an object that was edited by hand. Its fields are as in a preview: what applying the source would change.
type KeptObject struct {
	Set        string        `json:"set"`
	APIVersion string        `json:"apiVersion"`
	Kind       string        `json:"kind"`
	Namespace  string        `json:"namespace,omitempty"`
	Name       string        `json:"name"`
	Fields     []drift.Field `json:"fields"`
	// Error says why its edits cannot be kept.
	Error string `json:"error,omitempty"`
}

// Keep writes the edits that people have made in the cluster into the source. It writes all of them or none, and never to
// the cluster. Options.DryRun must be set.
func (r *Reconciler) Keep(ctx context.Context, options KeepOptions) (Kept, error) {
	o := r.options
	kept := Kept{APIVersion: object.APIVersion, Kind: "Kept", DryRun: options.DryRun, Objects: []KeptObject{}, Files: []string{}}
	if o.Source == nil || !o.DryRun {
		return kept, errors.New("keeping edits needs Options.Source and Options.DryRun")
	}
	result, err := keep.Run(ctx, keep.Config{
		Cluster: r.cluster, Source: o.Source, Folder: options.Folder, Objects: options.Objects, Tools: o.OverrideManagers, DryRun: options.DryRun,
		Render: r.renderToKeep,
	})
	kept.Files, kept.Diff, kept.Warnings = append(kept.Files, result.Files...), result.Diff, result.Warnings
	for _, e := range result.Edited {
		public := KeptObject{
			Set: e.Set, APIVersion: e.ID.GroupKind().WithVersion(e.Version).GroupVersion().String(), Kind: e.ID.Kind,
			Namespace: e.ID.Namespace, Name: e.ID.Name, Fields: e.Fields,
		}
		if e.Fault != nil {
			public.Error = e.Fault.Error()
		}
		kept.Objects = append(kept.Objects, public)
	}
	return kept, err
}

func (r *Reconciler) renderToKeep(ctx context.Context, from sources.Source, wanted func(string) bool) (sets []*keep.Set, err error) {
	o := r.options
	o.Source = from
	switch {
	case o.foresees():
		config := o.proposal(r.cluster)
		config.Renders = wanted
		foreseen, err := proposal.Foresee(ctx, config)
		for _, set := range foreseen {
			sets = append(sets, keep.OfFlux(set))
		}
		return sets, err
	case o.Sets.File != "":
		listed := o.group(r.newEngine(r.cluster), nil)
		defer listed.Close()
		err = listed.Render(ctx, wanted, func(made group.Rendered) {
			set := keep.OfSource(made.Name, made.Source, made.Offer, !made.HasOwnSource)
			set.Ignored = !made.IsPicked
			sets = append(sets, set)
		})
		return sets, err
	}
	source := o.source(r.cluster)
	source.Origin = tree.OpenerOf(from)
	offer, err := standalone.New(o.Name, source, true).Current(ctx)
	return []*keep.Set{keep.OfSource(o.Name, source, offer, true)}, err
}
