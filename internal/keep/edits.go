package keep

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/trueup-gitops/trueup/drift"
	"github.com/trueup-gitops/trueup/internal/admission"
	"github.com/trueup-gitops/trueup/internal/apply"
	"github.com/trueup-gitops/trueup/internal/field"
	"github.com/trueup-gitops/trueup/internal/list"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/ownership"
	"github.com/trueup-gitops/trueup/internal/report"
	"github.com/trueup-gitops/trueup/internal/secrecy"
)

// Edited is an object with edits by hand.
type Edited struct {
	ID           object.ID
	Version, Set string
	// Fields are the edits as a report may show them.
	Fields []drift.Field
	// Files are where they went, unless Fault says why they cannot be kept.
	Files []string
	Fault error

	found    *Object
	live     *unstructured.Unstructured
	edits    []Edit
	warnings []string
}

// Edit is one field as somebody has left it.
type Edit struct {
	Path field.Path
	// Value is nil if the field was removed, or is a list of which only the order has changed.
	Value   any
	IsOrder bool
	change  apply.Change
}

// examine finds an object's edits, if it exists.
func (k *keeper) examine(ctx context.Context, e *Edited) error {
	m := e.found.Manifest
	ref, err := k.Cluster.Ref(m.ID, m.Version)
	if err != nil {
		return nil // Nothing of a kind that is not served can have been edited.
	}
	if e.live, err = k.Cluster.Get(ctx, ref); err != nil || e.live == nil {
		return err
	}
	var doubtful []Edit
	e.edits, doubtful, err = k.editsOf(ctx, e, m)
	switch {
	case err != nil && len(k.toolsOf(e.live)) > 0:
		e.Fault = fmt.Errorf("it cannot be compared with its manifest: %w", err)
	case err != nil:
		e.warnings = append(e.warnings, fmt.Sprintf("%s cannot be compared with its manifest: %v", e.ID, err))
	}
	for _, edit := range doubtful {
		e.warnings = append(e.warnings, fmt.Sprintf("%s differs at %s, which is not kept, as the checkout may have changed it; "+
			"if that was done by hand, change it in the source yourself", e.ID, secrecy.Path(m.Secrecy, edit.Path)))
	}
	for _, edit := range e.edits {
		f := report.Fields(m.ID, []apply.Change{edit.change}, object.Public)[0]
		isSecret := k.isSecret(e.found, edit)
		if isSecret || k.looksSecret(m, edit.Path, edit.change.Before) || k.looksSecret(m, edit.Path, edit.change.After) {
			f.Path = secrecy.Path(m.Secrecy, edit.Path)
			f.Live, f.Desired = report.Masked(f.Live), report.Masked(f.Desired)
		}
		if isSecret {
			e.Fault = fmt.Errorf("%s may be secret, and keep never writes a secret; change it in the source yourself", f.Path)
		}
		e.Fields = append(e.Fields, f)
	}
	if e.Fault == nil {
		k.dropDefaults(ctx, e)
	}
	return nil
}

func (k *keeper) toolsOf(live *unstructured.Unstructured) (managers []string) {
	for _, entry := range live.GetManagedFields() {
		if entry.Subresource != "status" && ownership.IsTool(entry.Manager, k.Tools) {
			managers = append(managers, entry.Manager)
		}
	}
	return managers
}

// bookkeeping matches the annotations that tools and trueup put on an object, which have no place in its source.
var bookkeeping = regexp.MustCompile(`\.metadata\.(annotations\.(trueup\.gitops/(pause|edited|held)|(kubectl|deployment)\.kubernetes\.io/` +
	`(restartedAt|last-applied-configuration|revision)|kubernetes\.io/change-cause|` +
	`reconcile\.fluxcd\.io/|kustomize\.toolkit\.fluxcd\.io/reconcile)|finalizers)`)

// editsOf has the server work out what applying a manifest would take back from people.
// doubtful has the differences that have no author, if they may as well be changes of the checkout.
func (k *keeper) editsOf(ctx context.Context, e *Edited, m *object.Manifest) (edits, doubtful []Edit, err error) {
	planner := apply.Planner{Cluster: k.Cluster, Rules: ownership.NewRules(e.found.Manager, k.toolsOf(e.live))}
	var plan *apply.Plan
	for attempt := 1; ; attempt++ {
		request := apply.Request{Manifest: m, Live: e.live.DeepCopy(), History: apply.History{Known: true, Labelled: true, Adopt: true}}
		request.Mutators = &admission.Mutators{Cluster: k.Cluster}
		if plan, err = planner.Plan(ctx, request); !errors.Is(err, apply.ErrStale) || attempt == 5 {
			break
		}
		if again, _, _ := k.Cluster.Find(ctx, m.ID); again != nil { // A controller has written its status meanwhile.
			e.live = again
		}
	}
	if err != nil {
		return nil, nil, err
	}
	content := m.Object().Object
	for _, c := range withScale(plan.Changes, e.live, content) {
		// A removal leaves no manager, and nor does a scale to zero.
		hasNoAuthor := c.Manager == "" && (field.Has(content, c.Path) || c.Path.Equals(replicasPath))
		isSuspension := c.Path.String() == ".spec.suspend" && strings.HasSuffix(m.Group, ".toolkit.fluxcd.io")
		if c.Incidental || isSuspension || bookkeeping.MatchString(c.Path.String()) || (!hasNoAuthor && !ownership.IsTool(c.Manager, k.Tools)) {
			continue
		}
		edit := Edit{Path: c.Path, Value: asWritten(c.Before, c.After, valueAt(content, c.Path)), change: c}
		if isKeyed(e.live, c.Path) && c.Op == field.OpReplace {
			edit.Value, edit.IsOrder = nil, true
		}
		switch {
		case edit.isReplicas() && (hasNoAuthor || c.After == nil) && k.mayBeAutoscaled(ctx, m.ID):
		case hasNoAuthor && !e.found.IsDeployed:
			doubtful = append(doubtful, edit)
		default:
			edits = append(edits, edit)
		}
	}
	return edits, doubtful, nil
}

func valueAt(content map[string]any, path field.Path) any {
	value, _ := field.Get(content, path)
	return value
}

// isKeyed reports whether the server tells the items of a list apart.
func isKeyed(live *unstructured.Unstructured, path field.Path) bool {
	owners, _ := ownership.Of(live) // The plan has read them.
	value, _ := field.Get(live.Object, path)
	_, isList := value.([]any)
	return isList && field.Below(owners.Fields(), path) != nil
}

// apply makes these edits in a manifest.
func (e *Edited) apply(content map[string]any, edits []Edit) {
	for _, edit := range edits {
		isNew := !field.Has(content, edit.Path)
		switch {
		case edit.IsOrder:
			e.sortAsLive(content, edit.Path)
		case edit.Value == nil:
			field.Remove(content, edit.Path)
			for above := edit.Path[:len(edit.Path)-1]; isHollow(content, above) && !field.Has(e.live.Object, above); above = above[:len(above)-1] {
				field.Remove(content, above)
			}
		default:
			field.Set(content, edit.Path, runtime.DeepCopyJSONValue(edit.Value))
			if last := len(edit.Path) - 1; isNew && edit.Path[last].FieldName == nil {
				e.sortAsLive(content, edit.Path[:last])
			}
		}
	}
}

func isHollow(content map[string]any, path field.Path) bool {
	value, _ := field.Get(content, path)
	return field.Equal(value, map[string]any{}) || field.Equal(value, []any{})
}

// sortAsLive gives a list the order that it has in the cluster. An item that the cluster lacks keeps its place.
func (e *Edited) sortAsLive(content map[string]any, path field.Path) {
	own, _ := field.Get(content, path)
	inCluster, _ := field.Get(e.live.Object, path)
	items, _ := own.([]any)
	liveItems, _ := inCluster.([]any)
	position := func(item any) int {
		return slices.IndexFunc(liveItems, func(live any) bool { return standsFor(item, live) })
	}
	sorted := list.Where(items, func(item any) bool { return position(item) >= 0 })
	slices.SortStableFunc(sorted, func(a, b any) int { return position(a) - position(b) })
	for i, item := range items {
		if position(item) >= 0 {
			items[i], sorted = sorted[0], sorted[1:]
		}
	}
}

// standsFor goes by the key that most lists have. Mounts, of which two may have one name, have a path.
func standsFor(item, live any) bool {
	for _, key := range []string{"mountPath", "containerPort", "port", "name", "ip", "topologyKey"} {
		if value, has := field.Get(item, field.Named(key)); has {
			inCluster, _ := field.Get(live, field.Named(key))
			return field.Equal(value, inCluster)
		}
	}
	return field.Equal(item, live)
}

func (e *Edited) hasAll(m *object.Manifest, edits []Edit) bool {
	edited := m.Object().Object
	e.apply(edited, edits)
	return field.Equal(edited, m.Object().Object)
}

var imagePath = regexp.MustCompile(`\.(initC|c)ontainers\[name="[^"]*"\]\.image$`)

func (edit Edit) isImage() bool {
	return edit.change.Op == field.OpReplace && imagePath.MatchString(edit.Path.String())
}

func (edit Edit) isReplicas() bool {
	return edit.Value != nil && edit.Path.Equals(replicasPath)
}

func (e *Edited) groups() [][]Edit {
	groups := [][]Edit{nil}
	for _, edit := range e.edits {
		if edit.isImage() || edit.isReplicas() {
			groups = append(groups, []Edit{edit})
		} else {
			groups[0] = append(groups[0], edit)
		}
	}
	return groups
}
