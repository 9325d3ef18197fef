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
	// Public has each sensitive object without what decryption and secret variables put there, if that is known.
	Public map[object.ID]map[string]any
	// IsApplied is set if Flux has last applied just this.
	IsApplied bool
	// Undefined names a variable that has no value for each object that uses one.
	Undefined, Warnings []string
}

// Propose builds the Kustomization in root, which it leaves as it was.
func (k *Kustomization) Propose(ctx context.Context, root string, in Inputs) (Proposed, error) {
	if info, err := os.Stat(filepath.Join(root, k.path())); err != nil || !info.IsDir() {
		return Proposed{}, errors.New("spec.path " + k.Spec.Path + " is not a folder of the source")
	}
	proposed := Proposed{Public: map[object.ID]map[string]any{}}
	b := &build{proposed: &proposed}
	err := preserving(root, k.path(), func() { b.err = in.secrets.Error(b.run(ctx, k, in, root, false)) })
	applied, succeeded := k.lastRun()
	proposed.Manifests = b.manifests
	proposed.IsApplied = succeeded && applied == b.digest
	return proposed, errors.Join(err, b.err)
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

// CheckOutSparsely removes from a checkout what is in none of the folders, unless there are none.
func CheckOutSparsely(root string, folders []string) error {
	return removeFiles(root, func(entry tree.Entry) bool {
		holdsEntry := func(dir string) bool { return strings.HasPrefix(entry.Path, strings.TrimPrefix(dir, "./")) }
		return len(folders) > 0 && !slices.ContainsFunc(folders, holdsEntry)
	})
}

// DropIgnored removes what source-controller leaves out of its artifact. ignore is the source's spec.ignore.
func DropIgnored(root, ignore string) error {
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
	return removeFiles(root, func(entry tree.Entry) bool {
		return entry.Type()&fs.ModeSymlink != 0 || matcher.Match(strings.Split(entry.Path, "/"), false)
	})
}

func removeFiles(root string, unwanted func(tree.Entry) bool) error {
	return tree.Walk(root, func(entry tree.Entry) error {
		if entry.IsDir() || !unwanted(entry) {
			return nil
		}
		return os.Remove(filepath.Join(root, entry.Path))
	})
}

// VariablesFrom returns the objects that the Kustomization takes variables from.
func (k *Kustomization) VariablesFrom() (ids []object.ID) {
	if k.Spec.PostBuild == nil {
		return nil
	}
	for _, from := range k.Spec.PostBuild.SubstituteFrom {
		ids = append(ids, object.ID{Kind: from.Kind, Namespace: k.Namespace, Name: from.Name})
	}
	return ids
}
