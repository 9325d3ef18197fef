// Package keep writes the edits that people have made in the cluster into a checkout. It tries the places where an edit
// could go, the smallest change first, and takes one only if the rendering then has the edit and nothing else has moved.
package keep

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/list"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/secrecy"
	"github.com/trueup-gitops/trueup/sources"
)

// Config says what to keep, and where.
type Config struct {
	// Cluster must refuse every write.
	Cluster *cluster.Client
	// Source is the checkout, which is at Folder.
	Source sources.Source
	Folder string
	// Objects are written KIND/NAME or KIND/NAMESPACE/NAME. Without any, all edits are kept.
	Objects []string
	// Tools are the prefixes of further managers that stand for people.
	Tools  []string
	DryRun bool
	// Render returns the sets of a source. It may leave out a chart unless wanted accepts its name.
	Render func(ctx context.Context, source sources.Source, wanted func(set string) bool) ([]*Set, error)
}

// Set is one set as the checkout renders it.
type Set struct {
	Name string
	// Path is the folder that it is rendered from. It is "" for a chart, and for a set from another source.
	Path    string
	IsChart bool
	// Carrier is the Kustomization or HelmRelease that deploys it, or zero.
	Carrier object.ID
	Objects []*Object
	// Secrets are texts that must not be written. Fault says why the set has no objects.
	Secrets []string
	Fault   error
	// Ignored is set if the set is rendered only to see that it does not change.
	Ignored bool
}

// Object is one object of a Set.
type Object struct {
	Manifest *object.Manifest
	Manager  string
	// IsDeployed is set if the cluster was given just this manifest, so that a field which it lacks was removed by hand.
	IsDeployed bool
	// Public says which values of a sensitive manifest are no secrets.
	Public secrecy.Partial
}

// Result is what was kept, or why nothing was.
type Result struct {
	Edited   []*Edited
	Warnings []string
	// Files has the names of the files that change, and Diff the changes.
	Files []string
	Diff  string
}

// keeper is one call of Run.
type keeper struct {
	Config
	draft *draft
	// sets is how the draft renders, and edited has the objects with edits that it lacks.
	sets   []*Set
	edited []*Edited
	index  *index
	// secrets has those of all sets.
	secrets []string
}

// Run writes all of the edits, or none.
func Run(ctx context.Context, config Config) (result Result, err error) {
	k := &keeper{Config: config}
	if k.draft, err = openDraft(ctx, config.Source, config.Folder); err != nil {
		return result, err
	}
	defer k.draft.close()
	if k.sets, err = k.Render(ctx, k.draft, func(string) bool { return true }); err != nil {
		return result, err
	}
	for _, set := range k.sets {
		k.secrets = append(k.secrets, set.Secrets...)
	}
	if result.Warnings, err = k.findEdited(ctx); err != nil {
		return result, err
	}
	result.Edited = k.edited
	k.index = newIndex(k.draft.files)
	for _, e := range k.edited {
		if e.Fault == nil {
			e.Fault = k.keep(ctx, e)
		}
	}
	if failed := list.Where(k.edited, func(e *Edited) bool { return e.Fault != nil }); len(failed) > 0 {
		return result, cmp.Or(ctx.Err(), k.refusal(failed))
	}
	result.Files, result.Diff = slices.Sorted(maps.Keys(k.draft.changed)), k.draft.diff()
	if k.DryRun {
		return result, nil
	}
	return result, k.draft.write()
}

func (k *keeper) refusal(failed []*Edited) error {
	var names []string
	for _, e := range failed {
		names = append(names, e.ID.String())
	}
	text := fmt.Sprintf("the edits of %s cannot be kept, so no file is changed", object.Few(names))
	if at := slices.IndexFunc(k.edited, func(e *Edited) bool { return e.Fault == nil }); at >= 0 {
		text += fmt.Sprintf("; to keep only the others, name them, as in trueup keep %s/%s", k.edited[at].ID.Kind, k.edited[at].ID.Name)
	}
	return errors.New(text)
}

// findEdited fails if an object was named that no set has, or no set renders.
func (k *keeper) findEdited(ctx context.Context) (warnings []string, err error) {
	var candidates []*Edited
	var faults []string
	for _, set := range list.Where(k.sets, func(set *Set) bool { return !set.Ignored }) {
		if set.Fault != nil {
			faults = append(faults, fmt.Sprintf("%s: %v", set.Name, set.Fault))
			warnings = append(warnings, fmt.Sprintf("the edits in %s are not looked for: %v", set.Name, set.Fault))
		}
		for _, o := range set.Objects {
			isNamed := len(k.Objects) == 0 || slices.ContainsFunc(k.Objects, func(name string) bool { return k.names(name, o.Manifest.ID) })
			switch why := whyLeftOut(o.Manifest); {
			case isNamed && why == "":
				candidates = append(candidates, &Edited{ID: o.Manifest.ID, Version: o.Manifest.Version, Set: set.Name, found: o})
			case isNamed && len(k.Objects) > 0:
				return nil, fmt.Errorf("the edits of %s cannot be kept, as %s", o.Manifest, why)
			}
		}
	}
	for _, name := range k.Objects {
		if !slices.ContainsFunc(candidates, func(e *Edited) bool { return k.names(name, e.ID) }) {
			return nil, errors.New(strings.Join(append(faults, "the checkout renders no "+name+"; name an object like Deployment/web"), "; "))
		}
	}
	if len(candidates) == 0 && len(faults) > 0 {
		return nil, errors.New(strings.Join(faults, "; "))
	}
	var reading errgroup.Group
	reading.SetLimit(16)
	for _, e := range candidates {
		reading.Go(func() error { return k.examine(ctx, e) })
	}
	err = reading.Wait()
	for _, e := range candidates {
		warnings = append(warnings, e.warnings...)
	}
	k.edited = list.Where(candidates, func(e *Edited) bool { return len(e.edits) > 0 || e.Fault != nil })
	return warnings, err
}

func whyLeftOut(m *object.Manifest) string {
	switch {
	case !m.IsLasting():
		return "it is a hook, or runs only once"
	case m.IsOpaque():
		return "no key opens its manifest"
	case m.OptOut() != "":
		return "its manifest has " + m.OptOut()
	}
	return ""
}

func (k *keeper) names(address string, id object.ID) bool {
	parts := strings.Split(address, "/")
	kind, _, _ := strings.Cut(parts[0], ".")
	isPlaced := len(parts) == 2 || (len(parts) == 3 && parts[1] == id.Namespace)
	return isPlaced && parts[len(parts)-1] == id.Name && k.Cluster.IsNameOf(kind, id.GroupKind())
}

func find(sets []*Set, name string, id object.ID) (*Set, *Object) {
	for _, set := range sets {
		for _, o := range set.Objects {
			if o.Manifest.ID == id && cmp.Or(name, set.Name) == set.Name {
				return set, o
			}
		}
	}
	return nil, nil
}

// keep takes an object's edits in groups, as images and replicas have places of their own.
func (k *keeper) keep(ctx context.Context, e *Edited) error {
	for _, group := range e.groups() {
		if err := k.keepGroup(ctx, e, group); err != nil {
			return err
		}
	}
	_, o := find(k.sets, e.Set, e.ID)
	left, _, err := k.editsOf(ctx, e, o.Manifest)
	if len(left) > 0 {
		return fmt.Errorf("the new rendering would still differ from the live object at %s", left[0].Path)
	}
	return err
}

func (k *keeper) keepGroup(ctx context.Context, e *Edited, group []Edit) error {
	set, o := find(k.sets, e.Set, e.ID)
	if e.hasAll(o.Manifest, group) { // What was written for another object may have covered it.
		return nil
	}
	written := k.withSourceNames(set, group)
	wanted := change{set: set, manifest: o.Manifest, edits: written, apply: func(content map[string]any) { e.apply(content, written) }}
	if err := k.checkOrigin(wanted); err != nil {
		return err
	}
	var reason error
	for attempt, err := range k.attempts(wanted, 0) {
		if err == nil {
			err = k.try(ctx, e, group, attempt)
		}
		if err == nil {
			e.Files = append(e.Files, attempt.file)
			return nil
		}
		if reason = err; errors.Is(err, errVariable) { // A later attempt would only hide the variable.
			break
		}
	}
	return reason
}
