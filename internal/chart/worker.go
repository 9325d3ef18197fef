package chart

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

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
	decoyOf, sharing := r.decoys(run), run.Record.SharingWithSecrets()
	for i, o := range run.Objects {
		hidden := secrecy.Judge(objects[i].Unstructured, known).Or(object.Secrecy{Sensitive: sharing[o.ID]})
		decoy := decoyOf(o)
		if decoy == nil { // A value that merely has a secret's name does not hide a whole chart.
			objects[i].Secrecy = hidden.Or(object.Secrecy{Sensitive: len(r.certainSecrets()) > 0})
			continue
		}
		objects[i].Secrecy = hidden.Or(secrecy.ByDecoy(o.Content, decoy))
		if r.Past == nil && objects[i].Sensitive && !sharing[o.ID] {
			objects[i].Public = secrecy.PublicPart(o.Content, decoy, known)
		}
	}
	return objects
}

// certainSecrets returns the values that were encrypted, or came from a Secret.
func (r *rendering) certainSecrets() []string {
	return slices.AppendSeq(slices.Clone(r.Values.Secrets), maps.Keys(r.cluster.secrets))
}

// decoys returns a function that gives each object as it is with other secrets, or nil if that is not known.
func (r *rendering) decoys(run pinned) func(generated.Object) *unstructured.Unstructured {
	decoy := run.variant
	decoy.decoy = true
	decoy.disguised = slices.Concat(r.Values.Secrets, secrecy.Likely(nil, r.Values.Tree))
	if len(decoy.disguised)+len(r.cluster.secrets) == 0 {
		return func(o generated.Object) *unstructured.Unstructured { return o.Content }
	}
	decoys, err := run.Record.Probe(r.templates(decoy), false)
	r.cluster.failed = false // A lookup that only the disguised values cause may fail.
	bySlot := slotsOf(decoys)
	return func(o generated.Object) *unstructured.Unstructured {
		if twin, found := bySlot[o.Slot]; err == nil && found && twin.ID.GroupKind() == o.ID.GroupKind() {
			return twin.Content
		}
		return nil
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
	const longest = 2000 // The message of a deep recursion names every level.
	return redact.Abridge(oneLine(secrets.Text(err.Error())), longest)
}
