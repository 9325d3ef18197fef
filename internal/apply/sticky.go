package apply

import (
	"github.com/trueup-gitops/trueup/internal/field"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/ownership"
)

// podSpecs is where the built-in kinds have theirs.
var podSpecs = []field.Path{
	field.Named("spec"), field.Named("spec", "template", "spec"), field.Named("spec", "jobTemplate", "spec", "template", "spec"),
}

// lingeringAliases returns a pod spec's serviceAccount if its serviceAccountName is to go, or the other way round.
// The server fills each in from the other, so the Pods would keep an account that the source has taken away.
func (w *planning) lingeringAliases(afterTakeover func() ownership.Owners) []field.Path {
	// A principal would not do this.
	if w.Principal != nil || !object.IsBuiltIn(w.Manifest.Group) {
		return nil
	}
	var aliases []field.Path
	for _, spec := range podSpecs {
		name, alias := field.Child(spec, field.Named("serviceAccountName")[0]), field.Child(spec, field.Named("serviceAccount")[0])
		if !field.Has(w.Live.Object, name) && !field.Has(w.Live.Object, alias) {
			continue
		}
		if len(afterTakeover().At(name)) == 0 {
			name, alias = alias, name
		}
		owners := afterTakeover().At(name)
		goes := len(owners) == 1 && owners[0].Is(w.Rules.Self) && !field.Has(w.source.Object, name) && !w.plan.ignores(name)
		if goes && field.Has(w.Live.Object, alias) && len(afterTakeover().At(alias)) == 0 && !field.Has(w.source.Object, alias) {
			aliases = append(aliases, alias)
		}
	}
	return aliases
}

// staysHeadless is for the one address that the server keeps though it is no allocation.
func (w *planning) staysHeadless(outcome *prediction) bool {
	path := field.Named("spec", "clusterIP")
	address, _ := field.Get(outcome.object.Object, path)
	wanted := field.Has(w.source.Object, path) || field.Has(w.source.Object, field.Named("spec", "clusterIPs")) || w.plan.ignores(path)
	return address == "None" && w.Manifest.GroupKind() == object.Service && !wanted
}
