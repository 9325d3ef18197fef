package await

import (
	"cmp"
	"context"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/trueup-gitops/trueup/internal/cause"
	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/health"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/redact"
)

// objectsWatch judges what a Kustomization has applied, as Flux calls it ready without a look unless it has spec.wait.
type objectsWatch struct {
	client *cluster.Client
	rules  health.Rules
	// done has the objects that have been found ready, or that may not be read. They are not read again.
	done     map[object.ID]bool
	warnings []string
}

func newObjectsWatch(client *cluster.Client, rules health.Rules) *objectsWatch {
	return &objectsWatch{client: client, rules: rules, done: map[object.ID]bool{}}
}

// judge returns the standing, unless one of the objects fares worse.
func (w *objectsWatch) judge(ctx context.Context, standing Standing, ids []object.ID, checks []health.Spec) Standing {
	ofFlux, _ := health.Compile(checks) // Flux itself fails on a bad one.
	rules := map[object.ID]*health.Rule{}
	for _, id := range ids {
		if rule := cmp.Or(ofFlux.For(id.GroupKind()), w.rules.For(id.GroupKind())); rule != nil {
			rules[id] = rule
		}
	}
	judge := &health.Judge{HasStatus: w.client.HasStatus}
	judge.Assign(standing.Name, rules)
	waitsFor := ""
	for _, id := range slices.DeleteFunc(ids, func(id object.ID) bool { return w.done[id] }) {
		now := w.healthOf(ctx, judge, id, rules[id] != nil)
		w.done[id] = !now.IsUnready()
		if now.State == health.Failed || (now.IsUnready() && waitsFor == "") {
			// Which of its values are secret is not known without the build, so only reasons and exit codes are shown.
			waitsFor = id.String() + ": " + cause.Of(ctx, w.client, id, "", cause.Secrets{InObject: true}).After(now.Reason)
		}
		if now.State == health.Failed {
			return standing.as(Failed, waitsFor)
		}
	}
	if waitsFor != "" {
		return standing.as(Waiting, waitsFor)
	}
	return standing
}

func (w *objectsWatch) healthOf(ctx context.Context, judge *health.Judge, id object.ID, hasRule bool) health.Health {
	ref, err := w.client.Ref(id, "")
	if err == nil && !hasRule && !w.client.HasStatus(ref.GVK) {
		return health.Health{}
	}
	u, _, err := w.client.Find(ctx, id)
	switch {
	case apierrors.IsForbidden(err):
		w.warnings = append(w.warnings, "cannot read "+ref.Plural+", so trueup relies on Flux's Ready condition")
		return health.Health{}
	case err != nil:
		return health.Progressing.Because(err.Error())
	case u == nil && object.RunsOnce(id.GroupKind()):
		return health.Health{}
	case u == nil:
		return health.Progressing.Because("it does not exist")
	}
	now := judge.Of(u)
	if now.Class != "" {
		class, _, err := w.client.Find(ctx, health.ClassID(now.Class))
		now = now.Under(health.BindingOf(class, err))
	}
	now.Reason = redact.Abridge(redact.Values(now.Reason), maxMessage)
	return now
}
