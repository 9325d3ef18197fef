package pass

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/trueup-gitops/trueup/internal/apierror"
	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/desired"
	"github.com/trueup-gitops/trueup/internal/engine"
	"github.com/trueup-gitops/trueup/internal/object"
)

const waysOut = "put this object in a later wave (" + object.WaveKey + ") or pass --partial"

// explainRefusal returns the message of an item's error, with what the rest of the revision shows.
func (p *pass) explainRefusal(ctx context.Context, it *item) string {
	message := it.ExplainFailure(ctx)
	if crd := p.definitionOf(it); crd != nil && crd.Err() != nil && crd.IsDeployment() && p.snap.Defines(it.Manifest()) {
		if errors.Is(it.Err(), cluster.ErrUnknownKind) {
			return fmt.Sprintf("it needs the update of %s, which is refused; mend that first", crd.id)
		}
		return fmt.Sprintf("it may need the update of %s, which is refused; mend that first: %s", crd.id, it.Err())
	}
	if p.snap.Release.OutdatedCRDs[it.id.GroupKind()] && !apierror.MayPass(it.Err()) {
		return fmt.Sprintf("the cluster's CRD of its kind is older than the chart's; %s: %s", desired.UpdateCRDsRemedy, it.Err())
	}
	if !it.IsDeployment() || !it.IsRefusedByCluster() || strings.Contains(message, engine.AwaitsPruning) {
		return message
	}
	if obstacles := p.staleObstacles(it); len(obstacles) > 0 {
		message += fmt.Sprintf("; the cause may be %s, %s", object.Few(obstacles), engine.AwaitsPruning)
	}
	if p.set.Settings.Partial {
		return message
	}
	return message + "; if other objects of this revision end the refusal, " + waysOut
}

// staleObstacles returns the objects that have left the source and that the refusal names.
// If it names none, it returns those that the new object may be meant to replace.
func (p *pass) staleObstacles(it *item) []string {
	cause := apierror.Of(it.Err())
	if cause.Check == apierror.NoCheck || cause.Kind == apierror.WebhookDown {
		return nil
	}
	var named, alike []string
	for _, record := range p.stale {
		isCheck := record.Group == object.AdmissionGroup || record.Kind == "ResourceQuota"
		sameKind := record.GroupKind() == it.id.GroupKind()
		switch {
		case isCheck && (record.Name == cause.CheckName || record.Name == cause.Binding),
			sameKind && apierror.Names(it.Err(), record.Name),
			record.Kind == "LimitRange" && cause.Check == apierror.LimitRange && record.Namespace == it.Manifest().Namespace:
			named = append(named, record.String())
		case sameKind && it.Seen() == nil && (cause.Check == apierror.Webhook || cause.Check == apierror.Quota):
			alike = append(alike, record.String())
		}
	}
	if len(named) > 0 {
		return named
	}
	return alike
}
