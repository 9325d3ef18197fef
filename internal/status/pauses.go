package status

import (
	"cmp"
	"context"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/decide"
	"github.com/trueup-gitops/trueup/internal/field"
	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/live"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/ownership"
	"github.com/trueup-gitops/trueup/internal/scan"
)

// Pause is a pause or a hold.
type Pause struct {
	// Target is empty for the pause of a set that trueup deploys.
	scan.Target
	// Owner is set beside Flux and Helm.
	Owner    string `json:"owner,omitempty"`
	WholeSet bool   `json:"wholeSet,omitempty"`
	// Until is zero if the object is only held.
	Until  time.Time `json:"until,omitzero"`
	Reason string    `json:"reason,omitempty"`
	// CanEnd is set if the source has taken up the object's edits.
	CanEnd bool `json:"canEnd,omitempty"`
	// HeldSince is set while trueup keeps the owner off the object.
	HeldSince time.Time `json:"heldSince,omitzero"`
}

// findPauses reads the whole cluster's metadata, as a pause is an annotation that anybody may have set just now.
func (r *Report) findPauses(ctx context.Context, client *cluster.Client, options Options) error {
	var mu sync.Mutex
	unseen, err := scan.Walk(ctx, client, options.Namespace, func(target scan.Target, meta *metav1.ObjectMeta) {
		if pause, paused := pauseOf(target, meta, r.Time, options.MaxPause); paused && (options.Name == "" || path.Base(pause.Owner) == options.Name) {
			mu.Lock()
			defer mu.Unlock()
			r.Pauses = append(r.Pauses, pause)
		}
	})
	r.Unseen = append(r.Unseen, unseen...)
	slices.SortFunc(r.Pauses, func(a, b Pause) int { return cmp.Or(strings.Compare(a.Owner, b.Owner), object.Compare(a.ID(), b.ID())) })
	return err
}

func pauseOf(target scan.Target, meta *metav1.ObjectMeta, now time.Time, limit time.Duration) (Pause, bool) {
	if meta.Annotations[object.PauseKey]+meta.Annotations[object.HeldSinceKey] == "" || metav1.GetControllerOfNoCopy(meta) != nil {
		return Pause{}, false
	}
	pause := Pause{Target: target}
	switch kind, deployer := target.ID().GroupKind(), scan.DeployerOf(target.ID(), meta); {
	case kind == object.Kustomization || kind == object.HelmRelease:
		pause.Owner = kind.Kind + " " + meta.Namespace + "/" + meta.Name
		pause.WholeSet = true
	case deployer == nil || deployer.By == object.BySet:
		return Pause{}, false
	default:
		pause.Owner = deployer.Title()
	}
	owners, _ := ownership.OfEntries(meta.ManagedFields) // Without them a duration counts from now.
	author, _ := owners.Author(field.Annotation(object.PauseKey), "")
	seen := &live.Sighting{Meta: object.Meta{Annotations: meta.Annotations}, PauseSetAt: author.Time, PauseSetBy: author.Manager}
	own := decide.OwnPause(seen, inventory.Pause{}, now, limit)
	pause.Until = own.Until
	pause.Reason = own.Reason
	pause.HeldSince, _ = time.Parse(time.RFC3339, meta.Annotations[object.HeldSinceKey]) // It may be absent.
	return pause, own.Active() || !pause.HeldSince.IsZero()
}
