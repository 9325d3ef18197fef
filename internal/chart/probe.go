package chart

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/trueup-gitops/trueup/internal/field"
	"github.com/trueup-gitops/trueup/internal/object"
)

// runAndProbe renders the chart, and learns about the result by comparing it with other runs.
func (r *rendering) runAndProbe(ctx context.Context) ([]Object, error) {
	objects, err := r.run(ctx, variant{})
	if err != nil {
		return nil, err
	}
	again, err := r.run(ctx, variant{probe: true, later: true})
	if err != nil {
		return nil, err
	}
	if !correspond(objects, again) {
		return nil, fmt.Errorf("the chart %s has other objects each time that it is rendered; set the values that it leaves to chance", r.chart.Name)
	}
	noteVolatile(objects, objects, again)
	r.noteSensitive(ctx, objects)
	r.noteGenerated(ctx, objects)
	return objects, nil
}

func correspond(a, b []Object) bool {
	return slices.EqualFunc(a, b, func(a, b Object) bool { return a.File == b.File && a.GetKind() == b.GetKind() })
}

func noteVolatile(objects, one, other []Object) {
	for i := range objects {
		objects[i].Volatile = append(objects[i].Volatile, differences("", one[i].Object, other[i].Object)...)
		slices.Sort(objects[i].Volatile)
		objects[i].Volatile = slices.Compact(objects[i].Volatile)
	}
}

// noteGenerated finds the values that the chart made up at its installation, and has looked up since. Otherwise a
// checksum of such a value would change at the second run.
func (r *rendering) noteGenerated(ctx context.Context, objects []Object) {
	own := map[object.ID]bool{}
	for _, o := range objects {
		id := object.IDOf(o.Unstructured)
		id.Namespace = cmp.Or(id.Namespace, r.release.Namespace)
		for key, found := range r.cluster.found {
			if key.id() == id && len(found) > 0 {
				own[id] = true
			}
		}
	}
	if len(own) == 0 || r.release.Previous > 0 {
		return
	}
	one, err := r.run(ctx, variant{probe: true, hidden: own})
	other, otherErr := r.run(ctx, variant{probe: true, hidden: own, later: true})
	if err == nil && otherErr == nil && correspond(objects, one) && correspond(objects, other) {
		noteVolatile(objects, one, other)
	}
}

var checksum = regexp.MustCompile(`^[0-9a-f]{64}$`)

// noteSensitive marks the objects that repeat a secret, and those that change with one, whatever a template made of it.
func (r *rendering) noteSensitive(ctx context.Context, objects []Object) {
	known := slices.Concat(r.secrets(), LikelySecrets(objects, r.values.Tree))
	for i, o := range objects {
		objects[i].Sensitive = !o.InCRDs && Repeats(o.Unstructured, known)
	}
	if len(r.secrets()) == 0 {
		return
	}
	decoys, err := r.run(ctx, variant{probe: true, decoy: true})
	r.cluster.fault = nil // A lookup that only the disguised values cause may fail.
	unknown := err != nil || !correspond(objects, decoys)
	for i, o := range objects {
		objects[i].Sensitive = o.Sensitive || (unknown && !o.InCRDs) || (!unknown && o.dependsOnSecret(decoys[i]))
	}
}

func (o Object) dependsOnSecret(decoy Object) bool {
	return slices.ContainsFunc(differences("", o.Object, decoy.Object), func(pointer string) bool {
		value, _ := field.Get(o.Object, pathOf(pointer, o.Object))
		text, _ := value.(string)
		// A checksum is there to restart Pods. Hiding a workload for it would hide its every change.
		return !slices.Contains(o.Volatile, pointer) && (!strings.Contains(pointer, "/annotations/") || !checksum.MatchString(text))
	})
}

// pathOf returns nil if content has nothing at pointer.
func pathOf(pointer string, content map[string]any) field.Path {
	pattern, _ := field.ParsePattern(pointer) // The pointer comes from differences, so it is valid.
	for _, path := range pattern.Resolve(content, nil) {
		return path
	}
	return nil
}

var pointerEscape = strings.NewReplacer("~", "~0", "/", "~1")

// differences returns the JSON pointers at which a and b differ. Lists are compared item by item, so that one random
// variable does not count for a whole container.
func differences(at string, a, b any) (pointers []string) {
	aFields, aIsMap := a.(map[string]any)
	bFields, bIsMap := b.(map[string]any)
	aItems, aIsList := a.([]any)
	bItems, bIsList := b.([]any)
	switch {
	case aIsMap && bIsMap:
		names := slices.AppendSeq(slices.Collect(maps.Keys(aFields)), maps.Keys(bFields))
		slices.Sort(names)
		for _, name := range slices.Compact(names) {
			pointers = append(pointers, differences(at+"/"+pointerEscape.Replace(name), aFields[name], bFields[name])...)
		}
	case aIsList && bIsList && len(aItems) == len(bItems):
		for i := range aItems {
			pointers = append(pointers, differences(at+"/"+strconv.Itoa(i), aItems[i], bItems[i])...)
		}
	case !field.Equal(a, b):
		pointers = []string{at}
	}
	return pointers
}

// tree returns a copy of the values, as Helm changes them. For a decoy, each secret in it is disguised.
func (v Values) tree(decoy bool) map[string]any {
	secret := map[string]bool{}
	for _, text := range v.Secrets {
		secret[text] = decoy
	}
	tree, _ := disguised(v.Tree, secret).(map[string]any)
	return tree
}

func disguised(node any, secret map[string]bool) any {
	switch node := node.(type) {
	case map[string]any:
		copied := make(map[string]any, len(node))
		for key, child := range node {
			copied[key] = disguised(child, secret)
		}
		return copied
	case []any:
		copied := make([]any, len(node))
		for i, child := range node {
			copied[i] = disguised(child, secret)
		}
		return copied
	case string:
		if secret[node] {
			return disguise(node)
		}
	case float64:
		if secret[numberText(node)] {
			return node + 1
		}
	case int64:
		if secret[strconv.FormatInt(node, 10)] {
			return node + 1
		}
	}
	return node
}

// disguise changes every letter and digit, and keeps the shape that a template may rely on.
func disguise(text string) string {
	return strings.Map(func(r rune) rune {
		for _, run := range []struct{ first, count rune }{{'a', 26}, {'A', 26}, {'0', 10}} {
			if r >= run.first && r < run.first+run.count {
				return run.first + (r-run.first+1)%run.count
			}
		}
		if r > 127 {
			return 'x'
		}
		return r
	}, text)
}
