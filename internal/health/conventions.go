package health

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/object"
)

// This file judges a custom resource that no rule covers. Controllers try again after most errors, so only the Stalled
// condition makes one Failed.

var (
	// goodConditions hold when all is well.
	goodConditions = []string{
		"Ready", "Available", "Synced", "Accepted", "Programmed", "ResolvedRefs", "Healthy", "Established", "Installed", "Reconciled", "Succeeded", "Valid",
	}
	// goodEndings are those of a part's conditions, as in DatabaseHealthy. Available is none, because of UpgradeAvailable.
	goodEndings = []string{"Healthy", "Synced", "Synchronized"}
	// badEndings are those of the conditions that hold when something is wrong, and of the reasons why another does not hold.
	badEndings = []string{"Degraded", "Failed", "Failure", "Error", "Invalid", "NotReady", "Stalled", "Aborted", "DeadlineExceeded"}
	// readyFlags are where a status says in one boolean that the object is ready.
	readyFlags = []string{"ready", "readyToUse", "healthy"}

	// phaseFields are where a status has one word for how the object stands.
	phaseFields = []string{"phase", "state", "status", "health"}
	goodPhases  = strings.Fields("ready running healthy succeeded successful success completed available active bound deployed established green")
	badPhases   = strings.Fields("degraded invalid rejected unhealthy notready red " +
		"pending creating provisioning initializing installing deploying progressing inprogress reconciling updating upgrading")
)

func byConventions(u *unstructured.Unstructured) Health {
	health := byStatus(u)
	replicas, scales, _ := unstructured.NestedInt64(u.Object, "spec", "replicas")
	switch {
	case !health.IsUnready():
	case strings.HasSuffix(u.GroupVersionKind().Group, ".toolkit.fluxcd.io") && object.BoolAt(u, "spec", "suspend"):
		return Dormant.Because("it is suspended")
	case scales && replicas == 0:
		return Dormant.Because("it is scaled to zero")
	}
	return health
}

func byStatus(u *unstructured.Unstructured) Health {
	if reason := staleness(u); reason != "" {
		return Progressing.Because(reason)
	}
	all := conditionsOf(u)
	if stalled := all.named("Stalled"); stalled.holds() {
		return Failed.Because(cmp.Or(stalled.why(), "it is stalled"))
	}
	if reconciling := all.named("Reconciling"); reconciling.holds() {
		return Progressing.Because(cmp.Or(reconciling.why(), all.named("Ready").why(), "its controller is at work"))
	}
	if all.named("Ready").exists() {
		return byConditions(u)
	}
	verdict := Unknown.Because("its status says nothing that trueup understands")
	for _, judge := range []func(*unstructured.Unstructured) Health{byConditions, byParents, byPhase, byFlag} {
		if health := judge(u); health.IsUnready() {
			return health
		} else if health.State == Ready {
			verdict = health
		}
	}
	return verdict
}

// staleness says how the status shows that the controller has not looked at the object since it changed, or is "".
func staleness(u *unstructured.Unstructured) string {
	generation := u.GetGeneration()
	observed, stated, _ := unstructured.NestedInt64(u.Object, "status", "observedGeneration")
	all := conditionsOf(u)
	// Conditions other than Ready may be written only when they change.
	ready, newest := all.named("Ready").generation, all.newestGeneration()
	switch {
	case stated && observed < generation:
		return fmt.Sprintf("its status is about generation %d, not %d", observed, generation)
	case ready != 0 && ready < generation:
		return fmt.Sprintf("its Ready condition is about generation %d, not %d", ready, generation)
	case !stated && newest != 0 && newest < generation:
		return fmt.Sprintf("its conditions are about generation %d, not %d", newest, generation)
	}
	return ""
}

func byConditions(u *unstructured.Unstructured) Health {
	all := conditionsOf(u)
	if trouble := all.trouble(); trouble.exists() {
		return Progressing.Because(trouble.String())
	}
	if all.first(func(c condition) bool { return c.holds() && c.isGood() }).exists() {
		return Health{}
	}
	return Health{State: Unknown}
}

// trouble returns the condition that best says why an object is not ready, or the zero condition.
func (all conditions) trouble() condition {
	ready := all.named("Ready")
	// Ready sums the other conditions up. Only these two say that an object which still works lacks its latest spec, or a part.
	if ready.holds() {
		return all.first(func(c condition) bool {
			return c.generation >= ready.generation && ((c.kind == "Synced" && c.fails()) || (c.kind == "Degraded" && c.holds()))
		})
	}
	if ready.exists() && ready.message != "" {
		return ready
	}
	return cmp.Or(all.first(func(c condition) bool { return c.isTrouble() && c.message != "" }), all.first(condition.isTrouble))
}

func (c condition) isGood() bool {
	return slices.Contains(goodConditions, c.kind) || endsIn(c.kind, goodEndings)
}

func (c condition) isTrouble() bool {
	switch {
	case endsIn(c.kind, badEndings):
		return c.holds()
	case slices.Contains(goodConditions, c.kind):
		return c.exists() && !c.holds()
	case c.isGood(): // A part may be turned off, and its condition Unknown for ever.
		return c.fails()
	}
	return c.fails() && endsIn(c.reason, badEndings)
}

// negated matches a name such as NoError.
var negated = regexp.MustCompile(`^No[A-Z]`)

func endsIn(name string, endings []string) bool {
	return slices.ContainsFunc(endings, func(ending string) bool { return strings.HasSuffix(name, ending) }) && !negated.MatchString(name)
}

// byParents is for Gateway API's routes and policies, which have conditions for each object that they attach to.
func byParents(u *unstructured.Unstructured) Health {
	parents := slices.Concat(itemsAt(u, "status", "parents"), itemsAt(u, "status", "ancestors"))
	var newest int64
	for _, parent := range parents {
		newest = max(newest, conditionsAt(parent, "conditions").newestGeneration())
	}
	if newest != 0 && newest < u.GetGeneration() {
		return Progressing.Because(fmt.Sprintf("its conditions are about generation %d, not %d", newest, u.GetGeneration()))
	}
	health := Health{State: Unknown}
	for _, parent := range parents {
		all := conditionsAt(parent, "conditions")
		// A controller may leave its entry behind when the object no longer names its parent.
		if generation := all.newestGeneration(); len(all) == 0 || (generation != 0 && generation < newest) {
			continue
		}
		if trouble := all.trouble(); trouble.exists() {
			name := cmp.Or(object.StringAt(parent, "parentRef", "name"), object.StringAt(parent, "ancestorRef", "name"))
			return Progressing.Because(fmt.Sprintf("for the parent %s, %s", name, trouble))
		}
		health = Health{}
	}
	return health
}

var (
	separators = strings.NewReplacer(" ", "", "-", "", "_", "")
	// failingPhase matches a phase of a word or two, such as ConfigError, and no sentence such as "synced with no error".
	failingPhase = regexp.MustCompile(`^([a-mo-z][a-z]{0,9})?(failed|failure|error|errored)$`)
)

func byPhase(u *unstructured.Unstructured) Health {
	for _, field := range phaseFields {
		switch word := strings.ToLower(separators.Replace(object.StringAt(u, "status", field))); {
		case slices.Contains(badPhases, word), failingPhase.MatchString(word):
			return Progressing.Because(describePhase(u, field))
		case slices.Contains(goodPhases, word):
			return Health{}
		}
	}
	return Health{State: Unknown}
}

func byFlag(u *unstructured.Unstructured) Health {
	for _, field := range readyFlags {
		if isSet, stated, _ := unstructured.NestedBool(u.Object, "status", field); isSet {
			return Health{}
		} else if stated {
			return Progressing.Because("its status." + field + " is false")
		}
	}
	return Health{State: Unknown}
}

func describePhase(u *unstructured.Unstructured, field string) string {
	text := fmt.Sprintf("its %s is %s", field, object.StringAt(u, "status", field))
	for _, detail := range []string{"message", "reason", "phaseReason", "error"} {
		if said := object.StringAt(u, "status", detail); said != "" {
			return text + ": " + said
		}
	}
	return text
}

// describe says what a status has to say of an object that a rule does not find ready.
func describe(u *unstructured.Unstructured) string {
	all := conditionsOf(u)
	if trouble := all.trouble(); trouble.exists() {
		return trouble.String()
	}
	if health := byParents(u); health.IsUnready() {
		return health.Reason
	}
	for _, field := range phaseFields {
		if object.StringAt(u, "status", field) != "" {
			return describePhase(u, field)
		}
	}
	if unmet := all.first(func(c condition) bool { return !c.holds() }); unmet.exists() {
		return unmet.String()
	}
	return object.StringAt(u, "status", "message")
}
