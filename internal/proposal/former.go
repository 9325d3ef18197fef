package proposal

import (
	"context"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/flux"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/secrecy"
)

// formerBuilds tells what may be shown of live objects, by building what their Kustomizations have applied.
type formerBuilds struct {
	mu sync.Mutex
	// byOwner is by the name of a Kustomization. unsettled has those whose secrets are still being found out.
	byOwner   map[string]*formerBuild
	unsettled []string
}

type formerBuild struct {
	// secrets is a digest of those that it was built with.
	secrets   string
	secrecyOf func(object.ID) secrecy.Partial
}

func showsAll(object.ID) secrecy.Partial { return secrecy.Partial{} }
func hidesAll(object.ID) secrecy.Partial { return allHidden }

// secrecyOfLive returns what may be shown of an object as the cluster has it. A secret may have come to it through any
// number of Kustomizations, which may also feed each other. So each is built again until it has no further secret.
func (p *preview) secrecyOfLive(ctx context.Context, u *unstructured.Unstructured) secrecy.Partial {
	p.former.mu.Lock()
	defer p.former.mu.Unlock()
	p.secrecySoFar(u)
	for round, changed := 0, true; changed && round < maxRounds; round++ {
		changed = false
		for i := 0; i < len(p.former.unsettled); i++ {
			changed = p.rebuildFormer(ctx, p.former.unsettled[i]) || changed
		}
	}
	p.former.unsettled = nil
	return p.secrecySoFar(u)
}

// secrecySoFar goes by the builds that there are, and notes a Kustomization that is yet to be built.
func (p *preview) secrecySoFar(u *unstructured.Unstructured) secrecy.Partial {
	id, owner := object.IDOf(u), object.Meta{Labels: u.GetLabels()}.Kustomization()
	switch o := p.defined[id]; {
	case id.GroupKind() == object.Secret:
		return allHidden
	case o != nil && o.staysAsItIs():
		return o.Will
	case owner == "":
		return secrecy.Partial{}
	case p.former.byOwner[owner] == nil:
		p.former.byOwner[owner] = &formerBuild{secrecyOf: showsAll}
		p.former.unsettled = append(p.former.unsettled, owner)
	}
	return p.former.byOwner[owner].secrecyOf(id)
}

func (o *Object) staysAsItIs() bool {
	return o.Manifest != nil && o.Plan != nil && len(o.Plan.Changes) == 0
}

// rebuildFormer builds what a Kustomization has applied if it has gained a secret, and reports whether it has.
func (p *preview) rebuildFormer(ctx context.Context, name string) (changed bool) {
	namespace, short, _ := strings.Cut(name, "/")
	u, _, err := p.before(ctx, object.ID{Group: object.Kustomization.Group, Kind: object.Kustomization.Kind, Namespace: namespace, Name: short})
	k, err := parsed(u, err, flux.Parse)
	var in flux.Inputs
	if k != nil && k.Spec.PostBuild != nil {
		var inline []string
		if len(k.Spec.PostBuild.Substitute) > 0 {
			inline = p.secrecySoFar(u).SecretsIn(u)
		}
		err = in.ReadVariables(ctx, k, judging(p.before, p.secrecySoFar), inline)
	}
	build, secrets := p.former.byOwner[name], object.Digest(slices.Sorted(slices.Values(in.Secrets())))
	if build.secrets == secrets {
		return false
	}
	build.secrets = secrets
	switch {
	case err != nil || k == nil:
		build.secrecyOf = hidesAll
	case k.Spec.Decryption != nil || len(in.Secrets()) > 0:
		build.secrecyOf = p.buildFormer(ctx, k, in)
	}
	return true
}

func (p *preview) buildFormer(ctx context.Context, k *flux.Kustomization, in flux.Inputs) func(object.ID) secrecy.Partial {
	_ = in.ReadKeys(ctx, k, p.before, p.Keys) // What stays encrypted is sensitive all the same.
	from, err := p.folders.deployed(ctx, k.SourceID())
	if err != nil || from.revision == "" || !strings.HasSuffix(k.Status.LastAppliedRevision, from.revision[strings.LastIndex(from.revision, "@")+1:]) {
		return hidesAll
	}
	from.Lock()
	defer from.Unlock()
	built, err := k.Propose(ctx, from.dir, in)
	if err != nil {
		return hidesAll
	}
	manifests := byAnyID(built.Manifests)
	return func(id object.ID) secrecy.Partial {
		if manifests[id] == nil {
			return allHidden
		}
		return secrecyOf(manifests[id], built)
	}
}

// byAnyID has each manifest under its own ID, and under the one that it has if its kind has no namespace.
func byAnyID(manifests []*object.Manifest) map[object.ID]*object.Manifest {
	byID := map[object.ID]*object.Manifest{}
	for _, m := range manifests {
		byID[m.ID] = m
		if id := (object.ID{Group: m.Group, Kind: m.Kind, Name: m.Name}); byID[id] == nil {
			byID[id] = m
		}
	}
	return byID
}
