package flux

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	kustomizev1 "github.com/fluxcd/kustomize-controller/api/v1"
	"github.com/fluxcd/pkg/kustomize"
	"github.com/fluxcd/pkg/ssa/normalize"
	"github.com/fluxcd/pkg/ssa/utils"
	"github.com/opencontainers/go-digest"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/kustomize/api/resource"

	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/render"
	"github.com/trueup-gitops/trueup/internal/secrecy"
	"github.com/trueup-gitops/trueup/internal/sops"
)

// build is the result of doing what Flux does to one artifact.
type build struct {
	key, revision string
	generation    int64
	// digest is of the built YAML, as in the Kustomization's history.
	digest    string
	manifests []*object.Manifest
	err       error
	// lenient is set if what cannot be decrypted is to be opaque. public, unless nil, gets Proposed.Public.
	lenient bool
	public  map[object.ID]map[string]any
}

// path returns spec.path as a folder within the artifact.
func (k *Kustomization) path() string { return strings.TrimPrefix(path.Clean("/"+k.Spec.Path), "/") }

// marks is what is known of an object beyond its content.
type marks struct {
	sensitive, encrypted bool
	// written is the object before decryption and substitution.
	written []byte
}

func (b *build) run(ctx context.Context, k *Kustomization, in Inputs, root string, allowRemoteBases bool) error {
	options := render.Options{Files: os.DirFS(root), Path: k.path(), AllowRemoteBases: allowRemoteBases}
	for name, key := range in.ageKeys {
		if err := options.Keys.Add([]byte(key)); err != nil {
			return fmt.Errorf("%s in the decryption Secret: %w", name, err)
		}
	}
	// With the variables inline, the library does not read them from the cluster again for every object.
	inline := k.DeepCopy()
	if inline.Spec.PostBuild != nil {
		inline.Spec.PostBuild.Substitute, inline.Spec.PostBuild.SubstituteFrom = in.vars, nil
	}
	spec, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&inline.Spec)
	if err != nil {
		return err
	}
	settings := unstructured.Unstructured{Object: map[string]any{"spec": spec}}
	if _, err := kustomize.NewGenerator(root, settings).WriteFile(filepath.Join(root, options.Path)); err != nil {
		// The library's message may quote the file. trueup's own reader names its line.
		if _, err := render.Render(ctx, options); err != nil && b.lenient {
			return err
		}
		return errors.New("no kustomization can be generated for spec.path; see Flux's own status")
	}
	built, err := render.Build(ctx, options)
	if err != nil {
		return err
	}
	noted := map[object.ID]marks{}
	for _, res := range built.Resources() {
		found, err := b.finish(ctx, k, res, options.Keys, in, settings)
		// res.GetGvk would read Kustomize's global schema, which another build may be writing.
		group := schema.FromAPIVersionAndKind(res.GetApiVersion(), res.GetKind()).Group
		id := object.ID{Group: group, Kind: res.GetKind(), Namespace: res.GetNamespace(), Name: res.GetName()}
		if err != nil {
			return fmt.Errorf("%s: %s", id, built.Redact(err.Error()))
		}
		if b.public != nil && found.sensitive && !built.Sensitive(id.Kind) {
			public, _ := object.Decode(found.written) // finish has decoded it before.
			b.public[id] = public.Object
		}
		found.sensitive = found.sensitive || built.Sensitive(id.Kind)
		noted[id] = found
	}
	text, err := built.AsYaml()
	if err != nil {
		return errors.New(built.Redact(err.Error()))
	}
	b.digest = digest.FromBytes(text).String()
	b.manifests, err = manifests(k, text, built, noted)
	return err
}

var variableUse = regexp.MustCompile(`\$\{#?(\w+)`)

// finish decrypts and substitutes one resource.
func (b *build) finish(
	ctx context.Context, k *Kustomization, res *resource.Resource, keys sops.Keys, in Inputs, settings unstructured.Unstructured,
) (found marks, err error) {
	data, err := res.MarshalJSON()
	if err != nil {
		return found, err
	}
	u, err := object.Decode(data)
	if err != nil {
		return found, err
	}
	found.written = data
	found.sensitive, err = keys.Object(u)
	switch {
	case err != nil && k.Spec.Decryption != nil && !b.lenient:
		return found, err
	case err != nil, strings.EqualFold(u.GetAnnotations()[object.FluxDecryptKey], object.Disabled):
		// Flux applies it as it is. trueup never writes ciphertext.
		found.encrypted = true
	case found.sensitive:
		if data, err = u.MarshalJSON(); err == nil {
			err = res.UnmarshalJSON(data)
		}
		if err != nil {
			return found, errors.New("what SOPS decrypted is not an object")
		}
	case k.Spec.Decryption != nil && res.GetKind() == "Secret":
		res.SetDataMap(res.GetDataMap()) // Flux's decryption rewrites every Secret's data, which shows in the digest.
	}
	if k.Spec.PostBuild == nil {
		return found, nil
	}
	isSecret := func(use [][]byte) bool { return in.secretVars[string(use[1])] }
	found.sensitive = found.sensitive || slices.ContainsFunc(variableUse.FindAllSubmatch(data, -1), isSecret)
	always := k.GetSubstituteStrategy() == kustomizev1.SubstituteStrategyAlways
	_, err = kustomize.SubstituteVariables(ctx, nil, settings, res, kustomize.SubstituteWithDryRun(true), kustomize.SubstituteWithAlways(always))
	if err != nil {
		return found, errors.New("variable substitution failed; see Flux's own status")
	}
	return found, nil
}

// manifests does to the built YAML what Flux does before it applies.
func manifests(k *Kustomization, text []byte, built *render.Built, noted map[object.ID]marks) ([]*object.Manifest, error) {
	objects, err := utils.ReadObjects(bytes.NewReader(text))
	if err == nil {
		utils.SetCommonMetadata(objects, k.OwnerLabels(), nil)
		err = normalize.UnstructuredList(objects)
	}
	if err != nil {
		return nil, errors.New("the built objects cannot be read; see Flux's own status")
	}
	if common := k.Spec.CommonMetadata; common != nil {
		utils.SetCommonMetadata(objects, common.Labels, common.Annotations)
	}
	all := make([]*object.Manifest, len(objects))
	for i, u := range objects {
		id := object.IDOf(u)
		utils.RemoveCABundleFromCRD(u)
		if noted[id].encrypted {
			all[i] = object.Opaque(id, u.GroupVersionKind().Version).WithMeta(object.Meta{Labels: u.GetLabels(), Annotations: u.GetAnnotations()})
		} else if all[i], err = object.NewManifest(u, built.Origin(id), secrecy.OfManifest(u, noted[id].sensitive)); err != nil {
			return nil, err
		}
	}
	return all, nil
}
