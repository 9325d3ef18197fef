package chart

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"github.com/trueup-gitops/trueup/internal/confine"
	"github.com/trueup-gitops/trueup/internal/generated"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/redact"
	"github.com/trueup-gitops/trueup/internal/secrecy"
)

// rendering is a task at work. It runs the templates several times.
type rendering struct {
	task
	cluster  *lookups
	progress func()
	// checked is set once the values have passed the schema, and definitions has what is in crds/.
	checked     bool
	definitions []Object
	// parsed has the objects of each output.
	parsed map[output][]generated.Object
}

// pinned is the run that counts: its objects, and what it takes to repeat it.
type pinned struct {
	generated.Outcome
	variant variant
}

func work(t task, parent *confine.Parent[question, answer]) result {
	r := &rendering{task: t, cluster: newLookups(parent.Ask, t.Release), progress: parent.Progress, parsed: map[output][]generated.Object{}}
	rendered, err := r.render()
	if err := cmp.Or(r.cluster.fault, err); err != nil {
		return result{
			Fault: r.masked(err), PastLimit: errors.Is(err, errTooMuchOutput),
			MayPass: r.cluster.failed || r.cluster.fault != nil || errors.Is(err, errUnavailable),
		}
	}
	return result{Rendered: rendered}
}

func (r *rendering) render() (rendered Rendered, err error) {
	if err := r.checkUnavailableAPIs(); err != nil {
		return rendered, err
	}
	if r.Past == nil {
		rendered.Objects, err = r.renderForFlux()
	} else {
		rendered, err = r.renderForSet()
	}
	rendered.Objects = slices.Concat(r.definitions, rendered.Objects)
	size := 0
	for _, o := range rendered.Objects { // YAML aliases may have made much of little.
		if size += len(object.JSON(o.Object)); size > maxOutput {
			return rendered, errTooMuchOutput
		}
	}
	return rendered, err
}

// renderForFlux marks the values that the program which deploys the chart is going to generate anew.
func (r *rendering) renderForFlux() ([]Object, error) {
	var run pinned
	var err error
	if run.Objects, run.Record, err = generated.Draw(r.templates(variant{})); err != nil {
		return nil, err
	}
	objects := r.finish(run)
	volatile, err := r.volatile(run)
	for i, o := range run.Objects {
		objects[i].Volatile = volatile[o.Slot]
	}
	return objects, err
}

// finish returns the objects of the run, with their swaps and their secrecy.
func (r *rendering) finish(run pinned) []Object {
	objects := make([]Object, len(run.Objects))
	for i, o := range run.Record.Swapped(run.Objects) {
		objects[i] = Object{Unstructured: o.Content, File: fileOf(o), Unforeseeable: run.Unforeseeable[o.ID]}
		for _, swap := range run.Record.Swaps {
			if swap.Object == o.ID && slices.Contains(objects[i].Unforeseeable, string(swap.From)) {
				objects[i].Unforeseeable = append(objects[i].Unforeseeable, string(swap.To))
			}
		}
	}
	known := slices.Concat(secrecy.Long(r.certainSecrets()), secrecy.Likely(Contents(objects), r.Values.Tree))
	byDecoy, sharing := r.secrecyByDecoy(run), run.Record.SharingWithSecrets()
	for i, o := range run.Objects {
		objects[i].Secrecy = secrecy.Judge(objects[i].Unstructured, known).Or(byDecoy(o)).Or(object.Secrecy{Sensitive: sharing[o.ID]})
	}
	return objects
}

// certainSecrets returns the values that were encrypted, or came from a Secret.
func (r *rendering) certainSecrets() []string {
	return slices.AppendSeq(slices.Clone(r.Values.Secrets), maps.Keys(r.cluster.secrets))
}

// secrecyByDecoy finds the objects that change with a secret.
func (r *rendering) secrecyByDecoy(run pinned) func(generated.Object) object.Secrecy {
	decoy := run.variant
	decoy.decoy = true
	decoy.disguised = slices.Concat(r.Values.Secrets, secrecy.Likely(nil, r.Values.Tree))
	if len(decoy.disguised)+len(r.cluster.secrets) == 0 {
		return func(generated.Object) object.Secrecy { return object.Public }
	}
	decoys, err := run.Record.Probe(r.templates(decoy), false)
	r.cluster.failed = false // A lookup that only the disguised values cause may fail.
	bySlot := slotsOf(decoys)
	// A value that merely has a secret's name does not hide a whole chart.
	inDoubt := object.Secrecy{Sensitive: len(r.certainSecrets()) > 0}
	return func(o generated.Object) object.Secrecy {
		if twin, found := bySlot[o.Slot]; err == nil && found && twin.ID.GroupKind() == o.ID.GroupKind() {
			return secrecy.ByDecoy(o.Content, twin.Content)
		}
		return inDoubt
	}
}

func slotsOf(objects []generated.Object) map[string]generated.Object {
	bySlot := make(map[string]generated.Object, len(objects))
	for _, o := range objects {
		bySlot[o.Slot] = o
	}
	return bySlot
}

func (r *rendering) masked(err error) string {
	var secrets redact.Secrets
	for _, secret := range slices.Concat(r.certainSecrets(), secrecy.Likely(nil, r.Values.Tree)) {
		secrets.Add(secret)
	}
	if r.Past != nil {
		for _, value := range slices.Concat(r.Past.Memory.Values, r.Past.Memory.Unused) {
			secrets.Add(value.Text)
			secrets.Add(value.Key)
		}
	}
	return shortened(oneLine(secrets.Text(err.Error())))
}

// shortened cuts the middle out of the message of a deep recursion, which names every level.
func shortened(message string) string {
	const kept = 1000
	if letters := []rune(message); len(letters) > 2*kept {
		return string(letters[:kept]) + " ... " + string(letters[len(letters)-kept:])
	}
	return message
}
