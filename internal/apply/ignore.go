package apply

import (
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/trueup-gitops/trueup/internal/field"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/ownership"
)

// Ignore names the fields that keep their live value once the object exists.
type Ignore struct {
	Paths []string `json:"paths,omitempty"`
	// Managers are globs.
	Managers []string `json:"managers,omitempty"`
}

// prepare settles what the takeover moves and what is ignored, and returns the payload of the apply.
func (w *planning) prepare() *unstructured.Unstructured {
	w.plan.ignored = w.ignoredPaths()
	w.takeover = ownership.Takeover{Rules: w.Rules, APIVersion: w.source.GetAPIVersion(), Live: w.Live.Object, Unproven: w.contact() != established}
	if w.Principal == nil || !w.Principal.TakesIgnored {
		w.takeover.Leave = w.plan.ignored
	}
	spared := w.sparedPaths()
	w.plan.ignored = sortedPaths(slices.Concat(w.plan.ignored, spared))
	w.takeover.Leave = slices.Concat(w.takeover.Leave, spared)
	claims := w.Disown
	live := object.MetaOf(w.Live)
	if w.Manifest.Is(object.FluxSSAKey, "merge") || live.Is(object.FluxSSAKey, "merge") {
		w.takeover.Rules = ownership.Rules{Self: w.Rules.Self}
	} else {
		claims = append(slices.Clip(claims), field.Annotation(object.LastAppliedKey))
	}
	for _, path := range claims {
		if field.Has(w.Live.Object, path) && !field.Has(w.source.Object, path) {
			w.takeover.Claim = append(w.takeover.Claim, path)
		}
	}

	w.takeover.Rules = w.takeover.Rules.Succeeding(w.formerSelf())

	// Most objects have no ignored path and no service account, and need not pay for this.
	afterTakeover := sync.OnceValue(func() ownership.Owners {
		owners, _ := w.takeover.Apply(w.owners)
		return owners
	})
	w.takeover.Claim = append(w.takeover.Claim, w.lingeringAliases(afterTakeover)...)
	payload := w.source.DeepCopy()
	for _, path := range w.plan.ignored {
		w.keepLive(payload, path, afterTakeover().AppliedBy(w.Rules.Self))
	}
	return payload
}

func (p *Plan) ignores(path field.Path) bool {
	return slices.ContainsFunc(p.ignored, func(ignored field.Path) bool { return field.HasPrefix(path, ignored) })
}

func (w *planning) ignoredPaths() []field.Path {
	var paths []field.Path
	shape := w.owners.Fields()
	for _, text := range w.Ignore.Paths {
		// Whoever supplies a path has validated it.
		if pattern, err := field.ParsePattern(text); err == nil {
			paths = append(paths, pattern.Resolve(w.Live.Object, shape)...)
			paths = append(paths, pattern.Resolve(w.source.Object, shape)...)
		}
	}
	for _, owner := range w.owners {
		if !owner.Is(w.Rules.Self) && slices.ContainsFunc(w.Ignore.Managers, func(glob string) bool { return object.Glob(glob, owner.Manager) }) {
			paths = append(paths, field.Paths(owner.Fields.Leaves())...)
			paths = append(paths, addedItems(owner, w.source)...)
		}
	}
	return slices.DeleteFunc(paths, func(path field.Path) bool { return field.IsKey(path) || w.isIdentity(path) })
}

func sortedPaths(paths []field.Path) []field.Path {
	slices.SortFunc(paths, field.Path.Compare)
	return slices.CompactFunc(paths, field.Path.Equals)
}

// addedItems returns the list items that owner has and the source lacks.
func addedItems(owner ownership.Owner, source *unstructured.Unstructured) []field.Path {
	return slices.DeleteFunc(field.Paths(owner.Fields), func(path field.Path) bool {
		return path[len(path)-1].Key == nil || field.Has(source.Object, path)
	})
}

// isIdentity reports whether ignoring path would drop what names the object.
func (w *planning) isIdentity(path field.Path) bool {
	return slices.ContainsFunc(
		[]field.Path{field.Named("apiVersion"), field.Named("kind"), field.Named("metadata", "name"), field.Named("metadata", "namespace")},
		func(identity field.Path) bool { return field.HasPrefix(identity, path) })
}

// keepLive makes the apply leave the value at path as it is. Leaving out what trueup owns would reset it, and
// sending what others own would make their next apply conflict, so just trueup's own part is sent.
func (w *planning) keepLive(payload *unstructured.Unstructured, path field.Path, own *fieldpath.Set) {
	if item := field.Item(path); item != nil && (!field.Has(w.Live.Object, item) || !field.Has(payload.Object, item)) {
		return // The source adds or removes the whole list item.
	}
	wanted, inSource := field.Get(w.source.Object, path)
	value, exists := field.Get(w.Live.Object, path)
	if w.Deployment && inSource && !explained(wanted, value) {
		w.plan.Ignored = append(w.plan.Ignored, path.String())
	}
	switch {
	case field.InsideLeaf(w.owners.Fields(), path) && field.Has(payload.Object, path[:len(path)-1]):
		field.Copy(payload.Object, w.Live.Object, path)
	case exists && field.Touches(own, path):
		field.Set(payload.Object, path, field.Extract(value, field.Below(own, path)))
	default:
		field.Remove(payload.Object, path)
	}
	if len(path) == 2 && field.HasPrefix(path, field.Named("data")) && w.Manifest.GroupKind() == object.Secret {
		field.Remove(payload.Object, slices.Concat(field.Named("stringData"), path[1:])) // The server would write it to data.
	}
	for key, label := range w.Labels {
		if field.HasPrefix(field.Label(key), path) {
			field.Set(payload.Object, field.Label(key), label)
		}
	}
}
