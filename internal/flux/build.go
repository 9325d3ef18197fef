package flux

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/fluxcd/pkg/kustomize"
	"github.com/fluxcd/pkg/ssa/normalize"
	"github.com/fluxcd/pkg/ssa/utils"
	"github.com/opencontainers/go-digest"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/kustomize/api/resource"

	"github.com/trueup-gitops/trueup/internal/list"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/redact"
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
	// proposed is nil unless the build is of a pull request. What cannot be decrypted is then opaque, and no error.
	proposed *Proposed
}

// path returns spec.path as a folder within the artifact.
func (k *Kustomization) path() string { return strings.TrimPrefix(path.Clean("/"+k.Spec.Path), "/") }

// marks is what is known of an object beyond its content.
type marks struct {
	sensitive, opaque bool
	// written is the object before decryption and substitution.
	written []byte
}

func (b *build) run(ctx context.Context, k *Kustomization, in Inputs, root string, allowRemoteBases bool) error {
	options := render.Options{Files: os.DirFS(root), Path: k.path(), AllowRemoteBases: allowRemoteBases}
	options.Keys.PassOver = k.Spec.Decryption == nil || b.proposed != nil
	options.Keys.Services = in.services
	for name, key := range in.ageKeys {
		if err := options.Keys.Add([]byte(key)); err != nil {
			return fmt.Errorf("%s in the decryption Secret: %w", name, err)
		}
	}
	variables := k.variablesOf(in)
	if _, err := kustomize.NewGenerator(root, variables.all).WriteFile(filepath.Join(root, options.Path)); err != nil {
		// The library's message may quote the file. trueup's own reader names its line.
		if _, err := render.Render(ctx, options); err != nil && b.proposed != nil {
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
		found, err := b.decrypt(k, res, options.Keys)
		if err == nil && k.Spec.PostBuild != nil {
			found.sensitive = found.sensitive || variables.usesSecret(res)
			err = b.substitute(ctx, variables, res)
		}
		id := idOf(res)
		if err != nil {
			return fmt.Errorf("%s: %w", id, redact.Reworded(err, built.Redact(err.Error())))
		}
		if b.proposed != nil && found.sensitive && !built.Sensitive(id.Kind) {
			b.proposed.Public[id] = variables.public(ctx, found.written)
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

// idOf does not use res.GetGvk. That would read Kustomize's global schema, which another build may be writing.
func idOf(res *resource.Resource) object.ID {
	group := schema.FromAPIVersionAndKind(res.GetApiVersion(), res.GetKind()).Group
	return object.ID{Group: group, Kind: res.GetKind(), Namespace: res.GetNamespace(), Name: res.GetName()}
}

// decrypt decrypts one resource, if Flux does.
func (b *build) decrypt(k *Kustomization, res *resource.Resource, keys sops.Keys) (found marks, err error) {
	if found.written, err = res.MarshalJSON(); err != nil {
		return found, err
	}
	u, err := object.Decode(found.written)
	if err != nil {
		return found, err
	}
	if k.Spec.Decryption == nil || strings.EqualFold(u.GetAnnotations()[object.FluxDecryptKey], object.Disabled) {
		return b.leaveEncrypted(u, found)
	}
	found.sensitive, err = keys.Object(u)
	switch {
	case err != nil && b.proposed == nil:
		return found, err
	case err != nil, b.proposed != nil && sops.HasCiphertext(u):
		found.opaque = true
	case found.sensitive:
		if res.UnmarshalJSON(object.JSON(u.Object)) != nil {
			return found, errors.New("what SOPS decrypted is not an object")
		}
	case res.GetKind() == object.Secret.Kind:
		res.SetDataMap(res.GetDataMap()) // Flux's decryption rewrites every Secret's data, which shows in the digest.
	}
	return found, nil
}

// leaveEncrypted is for an object that Flux applies as it is.
func (b *build) leaveEncrypted(u *unstructured.Unstructured, found marks) (marks, error) {
	if !sops.HasCiphertext(u) {
		return found, nil
	}
	found.sensitive = true
	found.opaque = b.proposed == nil // trueup never writes ciphertext.
	if b.proposed == nil || strings.EqualFold(u.GetAnnotations()[object.FluxDecryptKey], object.Disabled) {
		return found, nil
	}
	const cause = "is encrypted with SOPS, and the Kustomization has no spec.decryption"
	// Flux reads a Secret into its Go type, and ciphertext in data is not base64.
	if normalize.Unstructured(u) != nil {
		return found, errors.New("it " + cause + "; add that")
	}
	b.proposed.Warnings = append(b.proposed.Warnings, fmt.Sprintf("%s %s, so Flux applies the ciphertext", object.IDOf(u), cause))
	return found, nil
}

// manifests does to the built YAML what Flux does before it applies.
func manifests(k *Kustomization, text []byte, built *render.Built, noted map[object.ID]marks) ([]*object.Manifest, error) {
	objects, err := utils.ReadObjects(bytes.NewReader(text))
	if err == nil {
		utils.SetCommonMetadata(objects, k.OwnerLabels(), nil)
		err = normalize.UnstructuredList(list.Where(objects, func(u *unstructured.Unstructured) bool { return !noted[object.IDOf(u)].opaque }))
	}
	if err != nil {
		return nil, errors.New("a built object does not fit its kind, as when a number stands where text belongs; see Flux's own status")
	}
	if common := k.Spec.CommonMetadata; common != nil {
		utils.SetCommonMetadata(objects, common.Labels, common.Annotations)
	}
	all := make([]*object.Manifest, len(objects))
	for i, u := range objects {
		id := object.IDOf(u)
		utils.RemoveCABundleFromCRD(u)
		if noted[id].opaque {
			all[i] = object.Opaque(id, u.GroupVersionKind().Version).WithMeta(object.MetaOf(u))
		} else if all[i], err = object.NewManifest(u, built.Origin(id), secrecy.OfManifest(u, noted[id].sensitive)); err != nil {
			return nil, err
		}
	}
	return all, nil
}
