package cascade

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/decide"
	"github.com/trueup-gitops/trueup/internal/object"
)

// dataKinds are the kinds whose loss counts. Other kinds are searched only if they own one of these.
var dataKinds = []schema.GroupKind{object.Claim, object.Secret, object.ConfigMap, object.StatefulSet}

// ownerIndex has the objects of one namespace by the UIDs of their owners.
type ownerIndex struct {
	owned map[types.UID][]dependent
	// forbidden is the error of the first kind that may not be listed.
	forbidden error
}

type dependent struct {
	id      object.ID
	uid     types.UID
	guarded bool
}

// owned returns the data that would go with u through ownerReferences, at any depth.
func (f *Finder) owned(ctx context.Context, u *unstructured.Unstructured) (decide.Dependents, error) {
	id := object.IDOf(u)
	if id.Namespace == "" && object.IsBuiltIn(id.Group) {
		return decide.Dependents{}, nil // Such a kind is not worth listing every Secret of the cluster for.
	}
	index, err := f.ownersIn(id.Namespace).get(func() (ownerIndex, error) { return f.indexOwners(ctx, id.Namespace) })
	if err != nil {
		return decide.Dependents{}, err
	}
	var owned, precious []object.ID
	for _, d := range index.below(u.GetUID()) {
		if !slices.Contains(dataKinds, d.id.GroupKind()) {
			continue
		}
		owned = append(owned, d.id)
		if d.guarded || f.Wanted.ByID[d.id] != nil {
			precious = append(precious, d.id)
		}
	}
	policy, _, _ := unstructured.NestedString(u.Object, "spec", "persistentVolumeClaimRetentionPolicy", "whenDeleted")
	return decide.Dependents{Owned: sortedNames(owned), Precious: sortedNames(precious), DeletesClaims: policy == "Delete", Forbidden: index.forbidden}, nil
}

// below includes an object that has another owner too, as that owner may be pruned in the same pass.
func (index ownerIndex) below(root types.UID) []dependent {
	visited := map[types.UID]bool{root: true}
	var found []dependent
	for owners := []types.UID{root}; len(owners) > 0; owners = owners[1:] {
		for _, d := range index.owned[owners[0]] {
			if !visited[d.uid] {
				visited[d.uid] = true
				found = append(found, d)
				owners = append(owners, d.uid)
			}
		}
	}
	return found
}

func (f *Finder) ownersIn(namespace string) *recent[ownerIndex] {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.owners == nil {
		f.owners = map[string]*recent[ownerIndex]{}
	}
	if f.owners[namespace] == nil {
		f.owners[namespace] = &recent[ownerIndex]{}
	}
	return f.owners[namespace]
}

// indexOwners lists the data kinds, and then each kind that turns up as an owner.
func (f *Finder) indexOwners(ctx context.Context, namespace string) (ownerIndex, error) {
	index := ownerIndex{owned: map[types.UID][]dependent{}}
	kinds := slices.Clone(dataKinds)
	add := func(u *unstructured.Unstructured, _ cluster.Item) {
		if u.GetDeletionTimestamp() != nil {
			return
		}
		for _, owner := range u.GetOwnerReferences() {
			index.owned[owner.UID] = append(index.owned[owner.UID], dependent{id: object.IDOf(u), uid: u.GetUID(), guarded: isGuarded(u)})
			if kind := kindOfOwner(owner.APIVersion, owner.Kind); !slices.Contains(kinds, kind) {
				kinds = append(kinds, kind)
			}
		}
	}
	for next := 0; next < len(kinds); next++ {
		resource, err := f.Cluster.Resource(kinds[next].WithVersion(""))
		switch {
		case errors.Is(err, cluster.ErrUnknownKind):
			continue
		case err != nil:
			return index, err
		case namespace != "" && !resource.Namespaced: // Nothing in a namespace owns what is outside it.
			continue
		}
		query := cluster.Query{Ref: cluster.Ref{Resource: resource, Namespace: namespace}, MetadataOnly: true}
		if _, err := f.Cluster.List(ctx, query, add); err != nil {
			err = fmt.Errorf("cannot list %s: %w", resource.Plural, err)
			if !apierrors.IsForbidden(err) {
				return index, err
			}
			index.forbidden = cmp.Or(index.forbidden, err)
		}
	}
	return index, nil
}

func kindOfOwner(apiVersion, kind string) schema.GroupKind {
	return schema.FromAPIVersionAndKind(apiVersion, kind).GroupKind()
}
