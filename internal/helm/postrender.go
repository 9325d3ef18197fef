package helm

import (
	"errors"
	"fmt"
	"slices"
	"strconv"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/fluxcd/pkg/ssa/utils"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/kustomize/kyaml/filesys"

	"github.com/trueup-gitops/trueup/internal/chart"
	"github.com/trueup-gitops/trueup/internal/field"
	"github.com/trueup-gitops/trueup/internal/list"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/redact"
	"github.com/trueup-gitops/trueup/internal/render"
	"github.com/trueup-gitops/trueup/internal/secrecy"
)

// indexKey finds an object again after Kustomize.
const indexKey = "trueup.gitops/index"

// postRenderBy post-renders the hooks with the other objects, apart from them, or not at all.
func (s *Spec) postRenderBy(strategy helmv2.PostRenderStrategy, objects []chart.Object, secrets []string) ([]chart.Object, error) {
	if strategy == "" || strategy == helmv2.PostRenderStrategyCombined {
		return s.postRender(objects, secrets)
	}
	hooks := list.Where(objects, isHook)
	objects, err := s.postRender(slices.DeleteFunc(objects, isHook), secrets)
	if err == nil && strategy == helmv2.PostRenderStrategySeparate && len(hooks) > 0 {
		hooks, err = s.postRender(hooks, secrets)
	}
	return append(objects, hooks...), err
}

// postRender does to a chart's objects what helm-controller does.
func (s *Spec) postRender(objects []chart.Object, secrets []string) (_ []chart.Object, err error) {
	for i, renderer := range s.Spec.PostRenderers {
		if renderer.Kustomize == nil {
			continue
		}
		if objects, err = kustomized(objects, renderer.Kustomize, secrets); err != nil {
			return nil, fmt.Errorf("spec.postRenderers[%d]: %w", i, err)
		}
	}
	for _, o := range objects {
		if common := s.Spec.CommonMetadata; common != nil {
			utils.SetCommonMetadata([]*unstructured.Unstructured{o.Unstructured}, common.Labels, common.Annotations)
		}
		s.addOrigin(o.Unstructured)
	}
	return objects, nil
}

func (s *Spec) addOrigin(u *unstructured.Unstructured) {
	labels := map[string]string{object.HelmReleaseNameLabel: s.Name, object.HelmReleaseNamespaceLabel: s.Namespace}
	utils.SetCommonMetadata([]*unstructured.Unstructured{u}, labels, nil)
}

func kustomized(objects []chart.Object, settings *helmv2.Kustomize, secrets []string) ([]chart.Object, error) {
	var hidden redact.Secrets
	var input []byte
	for _, secret := range secrets {
		hidden.Add(secret)
	}
	for i, o := range objects {
		if o.Sensitive || o.GetKind() == object.Secret.Kind {
			hidden.AddObject(o.Object)
		}
		field.Set(o.Object, field.Annotation(indexKey), strconv.Itoa(i))
		input = fmt.Appendf(input, "---\n%s\n", object.JSON(o.Object))
	}
	// Flux's types have Kustomize's own keys.
	kustomization := object.JSON(map[string]any{"resources": []string{"chart.yaml"}, "patches": settings.Patches, "images": settings.Images})
	files := filesys.MakeFsInMemory()
	if err := errors.Join(files.WriteFile("chart.yaml", input), files.WriteFile("kustomization.yaml", kustomization)); err != nil {
		return nil, err
	}
	built, err := render.Kustomize(files, ".")
	if err != nil {
		return nil, hidden.Error(err)
	}
	written, _ := object.Decode(kustomization)
	hasSecret := slices.ContainsFunc(secrecy.Texts(written.Object), func(text string) bool { return slices.Contains(secrets, text) })
	var result []chart.Object
	for _, resource := range built.Resources() {
		content, err := resource.MarshalJSON()
		if err != nil {
			return nil, hidden.Error(err)
		}
		o := chart.Object{Unstructured: &unstructured.Unstructured{}, Secrecy: object.SecretValues} // An object that lost its index may come from any other.
		if index, err := strconv.Atoi(resource.GetAnnotations()[indexKey]); err == nil && index >= 0 && index < len(objects) {
			o = objects[index]
		}
		before := o.Object
		if o.Unstructured, err = object.Decode(content); err != nil {
			return nil, err
		}
		o.Sensitive = o.Sensitive || (hasSecret && !field.Equal(before, o.Object))
		field.Remove(o.Object, field.Annotation(indexKey))
		result = append(result, o)
	}
	return result, nil
}
