package flux

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	kustomizev1 "github.com/fluxcd/kustomize-controller/api/v1"
	"github.com/fluxcd/pkg/sourceignore"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/tree"
)

// Proposed is what Flux would build from a folder that it has not seen yet.
type Proposed struct {
	// Manifests are opaque where they cannot be decrypted.
	Manifests []*object.Manifest
	// Public has each sensitive object as it was before decryption and substitution, if that is known.
	Public map[object.ID]map[string]any
	// IsApplied is set if Flux has last applied just this.
	IsApplied bool
}

// Propose builds the Kustomization in root, which it leaves as it was.
func (k *Kustomization) Propose(ctx context.Context, root string, in Inputs) (Proposed, error) {
	if info, err := os.Stat(filepath.Join(root, k.path())); err != nil || !info.IsDir() {
		return Proposed{}, errors.New("spec.path " + k.Spec.Path + " is not a folder of the source")
	}
	b := &build{lenient: true, public: map[object.ID]map[string]any{}}
	err := preserving(root, k.path(), func() { b.err = in.secrets.Error(b.run(ctx, k, in, root, false)) })
	applied, succeeded := k.lastRun()
	return Proposed{Manifests: b.manifests, Public: b.public, IsApplied: succeeded && applied == b.digest}, errors.Join(err, b.err)
}

// Inventory returns the objects that Flux has applied.
func (k *Kustomization) Inventory() []object.ID {
	var ids []object.ID
	for _, m := range k.opaqueInventory() {
		ids = append(ids, m.ID)
	}
	return ids
}

// PrunesOnDeletion reports whether deleting the Kustomization deletes its objects.
func (k *Kustomization) PrunesOnDeletion() bool {
	policy := k.GetDeletionPolicy()
	return !k.Spec.Suspend && policy != kustomizev1.DeletionPolicyOrphan && (policy != kustomizev1.DeletionPolicyMirrorPrune || k.Spec.Prune)
}

// WhyKept says why Flux would not prune the object, or "".
func (k *Kustomization) WhyKept(live *unstructured.Unstructured) string {
	switch meta := object.MetaOf(live); {
	case meta.Kustomization() != k.FullName():
		return "it does not carry this Kustomization's labels"
	case meta.Is(object.FluxPruneKey, object.Disabled):
		return "it has " + object.FluxPruneKey + ": disabled"
	case meta.OptOut() != "":
		return "it has " + meta.OptOut()
	}
	return ""
}

// Download unpacks into dir the artifact that a source offers.
func Download(ctx context.Context, source *unstructured.Unstructured, dir string, maxSize int64) error {
	offered, err := artifactOf(source)
	if err != nil {
		return err
	}
	return offered.download(ctx, dir, maxSize)
}

// Trim removes from a checkout what source-controller leaves out of its artifact. ignore and sparse are the source's
// spec.ignore and spec.sparseCheckout.
func Trim(root, ignore string, sparse []string) error {
	patterns, err := sourceignore.LoadIgnorePatterns(root, nil)
	if err != nil {
		return err
	}
	patterns = append(patterns, sourceignore.ReadPatterns(strings.NewReader(ignore), nil)...)
	// source-controller's default patterns apply only to a source without patterns of its own.
	matcher := sourceignore.NewDefaultMatcher(nil, nil)
	if len(patterns) > 0 {
		matcher = sourceignore.NewMatcher(append(sourceignore.VCSPatterns(nil), patterns...))
	}
	return tree.Walk(root, func(entry tree.Entry) error {
		holdsEntry := func(dir string) bool { return strings.HasPrefix(entry.Path, strings.TrimPrefix(dir, "./")) }
		checkedOut := len(sparse) == 0 || slices.ContainsFunc(sparse, holdsEntry)
		if entry.IsDir() || (checkedOut && entry.Type()&fs.ModeSymlink == 0 && !matcher.Match(strings.Split(entry.Path, "/"), false)) {
			return nil
		}
		return os.Remove(filepath.Join(root, entry.Path))
	})
}
