package flux

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"

	kustomizev1 "github.com/fluxcd/kustomize-controller/api/v1"
	"github.com/fluxcd/pkg/kustomize"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/kustomize/api/resource"

	"github.com/trueup-gitops/trueup/internal/object"
)

// variables are those of one build.
type variables struct {
	// all is the Kustomization with the variables inline, so that Flux's library does not read them again for every
	// object. plain is the same with a placeholder for each secret one.
	all, plain unstructured.Unstructured
	secret     map[string]bool
	always     bool
}

func (k *Kustomization) variablesOf(in Inputs) variables {
	with := func(values map[string]string) unstructured.Unstructured {
		inline := k.Spec.DeepCopy()
		if inline.PostBuild != nil {
			inline.PostBuild.Substitute = values
			inline.PostBuild.SubstituteFrom = nil
		}
		spec, _ := runtime.DefaultUnstructuredConverter.ToUnstructured(inline) // It was read from such a map.
		return unstructured.Unstructured{Object: map[string]any{"spec": spec}}
	}
	plain := maps.Clone(in.vars)
	for name := range in.secretVars {
		plain[name] = "trueup-hidden-" + name
	}
	always := k.GetSubstituteStrategy() == kustomizev1.SubstituteStrategyAlways
	return variables{all: with(in.vars), plain: with(plain), secret: in.secretVars, always: always}
}

var (
	variableUse  = regexp.MustCompile(`\$\{#?(\w+)`)
	variableName = regexp.MustCompile(`variable not set \(strict mode\): "(\w+)"`)
)

func (v variables) usesSecret(res *resource.Resource) bool {
	text, _ := res.MarshalJSON() // It has been encoded before.
	return slices.ContainsFunc(variableUse.FindAllSubmatch(text, -1), func(use [][]byte) bool { return v.secret[string(use[1])] })
}

func (v variables) put(ctx context.Context, from unstructured.Unstructured, res *resource.Resource, strict bool) error {
	_, err := kustomize.SubstituteVariables(ctx, nil, from, res,
		kustomize.SubstituteWithDryRun(true), kustomize.SubstituteWithAlways(v.always), kustomize.SubstituteWithStrict(strict))
	return err
}

// substitute puts the variables into a resource. An undefined one is empty, and in a pull request it is noted too.
func (b *build) substitute(ctx context.Context, v variables, res *resource.Resource) error {
	err := v.put(ctx, v.all, res, b.proposed != nil)
	if undefined := variableName.FindStringSubmatch(fmt.Sprint(err)); undefined != nil {
		b.proposed.Undefined = append(b.proposed.Undefined, fmt.Sprintf("${%s} in %s", undefined[1], idOf(res)))
		err = v.put(ctx, v.all, res, false)
	}
	if err != nil { // The library's message may quote a value.
		return errors.New("variable substitution failed; look for a malformed ${...}, or a value that needs quotes")
	}
	return nil
}

// public returns an object as it is written, with only the variables that are no secret. It is nil if that fails.
func (v variables) public(ctx context.Context, written []byte) map[string]any {
	res := &resource.Resource{}
	if res.UnmarshalJSON(written) != nil {
		return nil
	}
	_ = v.put(ctx, v.plain, res, false) // The object then stays as it is written, which hides more.
	text, err := res.MarshalJSON()
	if err != nil {
		return nil
	}
	u, _ := object.Decode(text) // It was encoded just now.
	return u.Object
}
