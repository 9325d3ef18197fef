package proposal

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/object"
)

// treatment is what the preview makes of a field of one of Flux's objects. docs/reference/flux-preview.md lists them.
type treatment int

const (
	// followed fields shape the preview as they shape what Flux does.
	followed treatment = iota + 1
	// inert fields say when or how long Flux works, or how it reaches a server. They change no object's end state.
	inert
	// newDoubted fields cannot be checked, so a change of one is not verified.
	newDoubted
	// signature fields ask for a check that only Flux makes, so a new revision under one is not verified.
	signature
)

// fieldTable gives each field of a spec a treatment, which covers all below it. A list's items have the list's path.
type fieldTable map[string]treatment

func tableOf(byTreatment map[treatment]string) fieldTable {
	table := fieldTable{}
	for how, paths := range byTreatment {
		for path := range strings.FieldsSeq(paths) {
			table[path] = how
		}
	}
	return table
}

// inBoth returns fields of both spec.install and spec.upgrade.
func inBoth(paths string) (all string) {
	for path := range strings.FieldsSeq(paths) {
		all += " install." + path + " upgrade." + path
	}
	return all
}

// fieldTables has every field of Flux 2.9, by kind.
var fieldTables = map[string]fieldTable{
	object.Kustomization.Kind: tableOf(map[treatment]string{
		followed: `buildMetadata commonMetadata components decryption.provider decryption.secretRef deletionPolicy dependsOn.name
			dependsOn.namespace force ignore ignoreMissingComponents images kubeConfig namePrefix nameSuffix patches path postBuild.substitute
			postBuild.substituteFrom postBuild.substituteStrategy prune serviceAccountName sourceRef suspend targetNamespace`,
		inert:      `interval retryInterval timeout wait healthChecks`,
		newDoubted: `decryption.serviceAccountName dependsOn.readyExpr healthCheckExprs`,
	}),
	object.HelmRelease.Kind: tableOf(map[treatment]string{
		followed: `chart.spec.chart chart.spec.version chart.spec.sourceRef chart.spec.interval chart.spec.reconcileStrategy chart.spec.valuesFiles
			chart.spec.ignoreMissingValuesFiles chartRef commonMetadata dependsOn.name dependsOn.namespace driftDetection.mode driftDetection.ignore
			interval kubeConfig postRenderers.kustomize.patches postRenderers.kustomize.images postRenderStrategy releaseName serviceAccountName
			storageNamespace suspend targetNamespace values valuesFrom test.filters uninstall.disableHooks uninstall.keepHistory
			install.createNamespace install.replace upgrade.chartNameChangeStrategy upgrade.cleanupOnFail upgrade.force upgrade.preserveValues` +
			inBoth(`crds disableHooks disableSchemaValidation disableTakeOwnership remediation serverSideApply strategy`),
		// helm-controller does not read install.skipCRDs.
		inert: `chart.metadata maxHistory persistentClient rollback timeout waitStrategy install.skipCRDs test.ignoreFailures test.timeout
			uninstall.deletionPropagation uninstall.disableWait uninstall.timeout` + inBoth(`disableOpenAPIValidation disableWait disableWaitForJobs timeout`),
		newDoubted: `dependsOn.readyExpr healthCheckExprs test.enable`,
		signature:  `chart.spec.verify`,
	}),
	gitRepository: tableOf(map[treatment]string{
		followed:   `ignore include recurseSubmodules ref.branch ref.commit ref.name ref.semver ref.tag sparseCheckout suspend url`,
		inert:      `interval timeout`,
		newDoubted: `provider proxySecretRef secretRef serviceAccountName`,
		signature:  `verify`,
	}),
	ociRepository: tableOf(map[treatment]string{
		followed:   `certSecretRef ignore insecure layerSelector ref.digest ref.semver ref.semverFilter ref.tag secretRef url`,
		inert:      `interval timeout`,
		newDoubted: `provider proxySecretRef serviceAccountName suspend`,
		signature:  `verify`,
	}),
	helmRepository: tableOf(map[treatment]string{
		followed:   `certSecretRef insecure secretRef type url`,
		inert:      `accessFrom interval passCredentials timeout`,
		newDoubted: `provider suspend`,
	}),
	"HelmChart": tableOf(map[treatment]string{
		followed:   `chart ignoreMissingValuesFiles reconcileStrategy sourceRef valuesFiles version`,
		inert:      `interval`,
		newDoubted: `suspend`,
		signature:  `verify`,
	}),
}

// treatmentOf returns the listed field that covers a path, and its treatment. That is zero for an unknown field.
func (t fieldTable) treatmentOf(keys []string) (path string, how treatment) {
	for _, key := range keys {
		path = strings.TrimPrefix(path+"."+key, ".")
		if how, listed := t[path]; listed {
			return path, how
		}
	}
	return path, 0
}

// valuesIn returns the values in a spec, by the field that covers them. A value that is off or empty counts as absent.
func (t fieldTable) valuesIn(u *unstructured.Unstructured) map[string][]string {
	values := map[string][]string{}
	for steps, node := range object.Walk(specOf(u)) {
		if !object.IsLeaf(node) || node == nil || node == false || node == "" {
			continue
		}
		keys := make([]string, len(steps))
		for i, step := range steps {
			keys[i] = step.Key
		}
		path, _ := t.treatmentOf(keys)
		values[path] = append(values[path], fmt.Sprint(keys, node))
	}
	return values
}

// doubts says which fields of an object the preview cannot follow. before may be nil.
func (t fieldTable) doubts(before, after *unstructured.Unstructured, isNewRevision bool) (doubts []string) {
	was, will := t.valuesIn(before), t.valuesIn(after)
	for _, path := range slices.Sorted(maps.Keys(will)) {
		changed := !sameValues(was[path], will[path])
		switch how := t[path]; {
		case how == 0:
			doubts = append(doubts, fmt.Sprintf("trueup does not know spec.%s of %s", path, object.IDOf(after)))
		case how == newDoubted && changed && (path != "provider" || object.StringAt(after, "spec", path) != "generic"):
			doubts = append(doubts, fmt.Sprintf("spec.%s of %s is new, and the preview cannot check it", path, object.IDOf(after)))
		case how == signature && (changed || isNewRevision):
			doubts = append(doubts, fmt.Sprintf("only Flux checks the signature that spec.%s of %s asks for", path, object.IDOf(after)))
		}
	}
	return doubts
}

func sameValues(a, b []string) bool {
	return slices.Equal(slices.Sorted(slices.Values(a)), slices.Sorted(slices.Values(b)))
}

// checkFields marks a set as not verified for each field of its own object and its sources that is not followed.
func (p *preview) checkFields(ctx context.Context, set *Set) {
	if set.Fault != nil {
		return
	}
	for _, id := range slices.Concat([]object.ID{set.id, set.helmChart}, p.folders.withIncluded(ctx, set.source)) {
		before, _, _ := p.before(ctx, id)
		after, _, _ := p.after(ctx, id)
		if after == nil || fieldTables[id.Kind] == nil {
			continue
		}
		isNewRevision := p.folders.isNew(ctx, id)
		if id == set.id || id == set.helmChart {
			isNewRevision = set.Chart.Version != set.Chart.FormerVersion
		}
		for _, doubt := range fieldTables[id.Kind].doubts(before, after, isNewRevision) {
			set.doubt(doubt)
		}
	}
}
