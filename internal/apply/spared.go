package apply

import (
	"encoding/base64"
	"slices"
	"strings"

	"github.com/trueup-gitops/trueup/internal/field"
	"github.com/trueup-gitops/trueup/internal/ownership"
)

// sparedPaths returns the fields that keep their live value and their owners, though no rule says so.
func (w *planning) sparedPaths() []field.Path {
	if w.isForeseen() {
		return nil
	}
	spared := slices.Concat(w.injectedBundles(), w.volatileValues())
	if w.Principal != nil && w.Principal.Tolerant {
		spared = append(spared, w.leftToControllers()...)
	}
	if w.Autoscaled || w.isScaledByAController() { // Dropping replicas that the autoscaler has not taken yet would scale the workload to 1.
		spared = append(spared, replicasPath)
	}
	if w.Principal != nil {
		spared = append(spared, w.Principal.Spares(w.Manifest.GroupKind())...)
	}
	return spared
}

// volatileValues returns the values that a chart makes up in each render, as far as the object has them already.
func (w *planning) volatileValues() []field.Path {
	var paths []field.Path
	for _, pointer := range w.Manifest.Volatile {
		if pattern, err := field.ParsePattern(pointer); err == nil {
			paths = append(paths, pattern.Resolve(w.source.Object, w.owners.Fields())...)
		}
	}
	return slices.DeleteFunc(paths, func(path field.Path) bool { return !field.Has(w.Live.Object, path) })
}

const bundleKey = "caBundle"

// injectedBundles returns each caBundle that has been filled in where the source has a placeholder, or nothing.
// Wiping one would cut the API server off from a webhook or an aggregated API.
func (w *planning) injectedBundles() []field.Path {
	var injected []field.Path
	for _, path := range field.Find(w.Live.Object, w.owners.Fields, bundleKey) {
		live, wanted := bundleAt(w.Live.Object, path), bundleAt(w.source.Object, path)
		placeholder := wanted == "" || (isCertificate(live) && !isCertificate(wanted))
		// What trueup alone wrote is the source's to take away.
		others := slices.ContainsFunc(w.owners.At(path), func(o ownership.Owner) bool { return !w.Rules.IsOwn(o) })
		own := !others && w.owners.AppliedBy(w.Rules.Self).Has(path)
		if live != "" && placeholder && !own {
			injected = append(injected, path)
		}
	}
	return injected
}

// bundleAt returns the text at path, decoded if it is base64.
func bundleAt(content map[string]any, path field.Path) string {
	value, _ := field.Get(content, path)
	text, _ := value.(string)
	if decoded, err := base64.StdEncoding.DecodeString(text); err == nil {
		text = string(decoded)
	}
	return strings.TrimSpace(text)
}

func isCertificate(text string) bool { return strings.Contains(text, "-----BEGIN ") }
