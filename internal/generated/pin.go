package generated

import (
	"errors"
	"fmt"
	"slices"
	"text/template"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/list"
	"github.com/trueup-gitops/trueup/internal/object"
)

// Render runs the templates once, with these functions in the place of Helm's own.
type Render func(template.FuncMap) ([]Object, error)

// Trust says whether an object's generated values are taken from the record, or from the live object.
type Trust int

const (
	// RecordOnly is for an object whose values are all on record. A value that the record lacks is generated.
	RecordOnly Trust = iota
	// LiveIfUnrecorded is for an object that may have been deployed with no record.
	LiveIfUnrecorded
	// LiveFirst is for an object that the chart itself reads its values back from.
	LiveFirst
)

// Input is one rendering of a chart.
type Input struct {
	Render Render
	Record Record
	// Release is the number of the release's revision.
	Release int
	Now     time.Time
	// Live returns the object as the cluster has it, or nil.
	Live  func(Object) *unstructured.Unstructured
	Trust func(object.ID) Trust
	// LiveName returns the name of the one live object that a name with * stands for, or "".
	LiveName func(object.ID) string
	// Regenerate is true of the objects whose values are to be made anew.
	Regenerate func(object.ID) bool
	// Progress is called after work that takes long by its nature.
	Progress func()
}

// Outcome is what the templates render with their values pinned.
type Outcome struct {
	// Objects are as rendered. Record.Swapped gives them their final form.
	Objects []Object
	Record  Record
	// New has the places of the values that were generated just now.
	New []Place
	// Unforeseeable has, by object, the texts that are made from those. They differ between a preview and the apply.
	Unforeseeable map[object.ID][]string
	// Outdated has the places of the values that stay, though the chart now calls another generator or asks for another length.
	Outdated []Place
	// Unverified has the places whose live text was kept just now, as it cannot be turned back into a value.
	Unverified []Place

	hashed map[string]string
}

// pinning is an Input at work.
type pinning struct {
	Input
	fields map[*unstructured.Unstructured]map[string]string
	made   map[string]Value
}

func newPinning(input Input) *pinning {
	return &pinning{Input: input, fields: map[*unstructured.Unstructured]map[string]string{}, made: map[string]Value{}}
}

// Pin renders a chart so that each place gets the value that it had. That takes one run if nothing has changed.
func Pin(input Input) (Outcome, error) {
	p := newPinning(input)
	base, err := p.run(p.inOrder())
	if err != nil {
		return Outcome{}, err
	}
	if p.isAsRecorded(base) {
		record := input.Record
		record.Swaps = p.swapsInForce(base)
		return Outcome{Objects: base.objects, Record: record, Outdated: outdated(base), hashed: base.hashed}, nil
	}
	// Which generators a chart calls may depend on what earlier ones returned.
	for range 3 {
		choice, err := p.choose(base)
		if err != nil {
			return Outcome{}, err
		}
		final, err := p.runWith(base, choice)
		if err != nil {
			return Outcome{}, err
		}
		if slices.EqualFunc(base.calls, final.calls, func(a, b call) bool { return a.name == b.name }) {
			return p.conclude(final, choice)
		}
		base = final
	}
	return Outcome{}, errors.New("the chart generates other values each time that it is rendered; set the values that it leaves to chance")
}

func (p *pinning) lasts(release int) bool { return release == 0 || release == p.Release }

func (p *pinning) run(s script) (*run, error) {
	r := &run{tape: &tape{script: s, hashed: map[string]string{}}, bySlot: map[string]Object{}}
	var err error
	r.objects, err = p.Render(r.functions())
	for _, o := range r.objects {
		r.bySlot[o.Slot] = o
	}
	return r, err
}

// runWith spares the run if it would get the values that base had.
func (p *pinning) runWith(base *run, c choice) (*run, error) {
	replay := p.replaying(c.values, false)
	for index, call := range base.calls {
		value, err := replay(index, call)
		if had := base.values[index]; err != nil || value.Text != had.Text || value.Key != had.Key || value.Args != had.Args {
			return p.run(replay)
		}
	}
	return base, nil
}

func (p *pinning) fieldsOf(u *unstructured.Unstructured) map[string]string {
	if p.fields[u] == nil {
		p.fields[u] = Fields(u)
	}
	return p.fields[u]
}

func outputOf(r *run) string {
	if len(r.calls) == 0 {
		return ""
	}
	return object.Digest(r.objects)
}

func (p *pinning) isAsRecorded(base *run) bool {
	sameValues := slices.EqualFunc(base.values, p.Record.Values, func(a, b Value) bool { return a.Text == b.Text })
	return sameValues && outputOf(base) == p.Record.Output && !slices.ContainsFunc(base.objects, p.regeneratesObject)
}

func (p *pinning) conclude(final *run, c choice) (Outcome, error) {
	record := Record{Values: slices.Clone(final.values), Unused: c.unused, Output: outputOf(final), Swaps: p.swapsInForce(final)}
	for index := range record.Values {
		value, chosen := &record.Values[index], c.values[index]
		value.Places = placesOf(c.landings[index])
		isChosen := value.Text == chosen.Text
		value.StandIn = isChosen && chosen.StandIn
		value.KeyLost = isChosen && chosen.KeyLost
		value.Release = 0
		if namesARun(value.Places) {
			value.Release = p.Release
		}
		if at := slices.IndexFunc(c.landings[index], func(l landing) bool { return l.isKey }); at >= 0 && value.KeyLost {
			id := value.Places[at].Object
			return Outcome{}, fmt.Errorf("%s/%s: %s cannot be written: it is the key of a generated certificate, which no live object has; "+
				"have both made anew with %s", id.Kind, id.Name, value.Places[at].Field, regenerateFlag(id))
		}
	}
	if err := p.swapStandIns(final, c.unrecovered, &record); err != nil {
		return Outcome{}, err
	}
	final.values = record.Values
	outcome := Outcome{Objects: final.objects, Record: record, Outdated: outdated(final), hashed: final.hashed}
	drawn := map[int]bool{}
	for index, value := range record.Values {
		if value.Text != c.values[index].Text && !value.StandIn && len(value.Places) > 0 {
			drawn[index] = true
		}
		if value.StandIn && c.unrecovered[index] && families[value.Func] != clock {
			outcome.Unverified = append(outcome.Unverified, value.Places...)
		}
		if _, had := c.values[index]; drawn[index] && !had {
			outcome.New = append(outcome.New, value.Places...)
		}
	}
	var err error
	outcome.Unforeseeable, err = p.textsOf(final, drawn)
	return outcome, err
}

// textsOf returns, by object, the texts that these calls decide.
func (p *pinning) textsOf(final *run, calls map[int]bool) (map[object.ID][]string, error) {
	if len(calls) == 0 {
		return nil, nil
	}
	varied, err := p.run(p.varying(final, calls, true))
	if err != nil {
		return nil, err
	}
	texts := map[object.ID][]string{}
	for at, other := range p.changesBetween(final, varied) {
		o := final.bySlot[at.slot]
		text := p.fieldsOf(o.Content)[at.field]
		for _, s := range spansOf(0, Value{}, text, other) {
			texts[o.ID] = append(texts[o.ID], text[s.start:s.end])
		}
	}
	return texts, nil
}

func outdated(r *run) (places []Place) {
	for index, value := range r.values {
		if c := r.calls[index]; !c.family().followsArgs() && value.Args != c.digest() {
			places = append(places, list.Where(value.Places, func(place Place) bool { return !place.Checksum })...)
		}
	}
	return places
}
