package generated

import (
	"errors"
	"fmt"
	"time"
)

// The marks that a recovered value has for its arguments, until a run has checked it against them.
const (
	unchecked = "unchecked"
	// uncheckable is for a value that is made from a stand-in.
	uncheckable = "uncheckable"
)

var errIssuerKeyLost = errors.New("no new certificate can be signed, as no object has the key of the CA that the chart generated; " +
	"have both made anew with --once --regenerate and the kind and name of the certificate's Secret")

// replaying returns the script that gives each call the value at its index, where there is one of its family.
// A probe's output is only compared, so it need not be right.
func (p *pinning) replaying(values map[int]Value, probe bool) script {
	return func(index int, c call) (Value, error) {
		value, known := values[index]
		known = known && families[value.Func] == c.family()
		recovered := value.Args == unchecked || value.Args == uncheckable
		switch {
		case known && recovered && c.wasMadeFor(value, value.Args == uncheckable):
			value.Args = c.digest()
			if takesKey(c.name) {
				value.Key = c.text(len(c.args) - 1)
			}
			return value, nil
		case known && (!c.family().followsArgs() || value.Args == c.digest()):
			return value, nil
		}
		made, err := p.make(index, c, value, known)
		switch {
		case err != nil && c.issuer() != "" && probe:
			return c.withKey(spareKey()).probeCertificate()
		case err != nil && p.hasLostKey(values, c.issuer()):
			return made, errIssuerKeyLost
		}
		return made, err
	}
}

// inOrder returns the script that repeats the last rendering, as far as the calls are the same. Any other call gets a value of
// its own sort, as the text around a value is found by that value's shape.
func (p *pinning) inOrder() script {
	draw := p.replaying(nil, true)
	return func(index int, c call) (Value, error) {
		if recorded := p.Record.Values; index < len(recorded) && recorded[index].Args == c.digest() && p.lasts(recorded[index].Release) {
			return recorded[index], nil
		}
		return draw(index, c)
	}
}

func (p *pinning) hasLostKey(values map[int]Value, certificate string) bool {
	for _, value := range values {
		if value.KeyLost && value.Text == certificate {
			return true
		}
	}
	return false
}

// make draws a value, or makes a known one anew for other arguments. Each is made once, as a key or a hash takes long.
func (p *pinning) make(index int, c call, old Value, known bool) (made Value, err error) {
	key := fmt.Sprint(index, c.digest(), known, old.Key)
	if made, done := p.made[key]; done {
		return made, nil
	}
	if known {
		made, err = c.remake(old)
	} else {
		made, err = c.draw(p.Now)
	}
	if c.family() == privateKey || c.family().followsArgs() {
		p.Progress()
	}
	if err == nil {
		p.made[key] = made
	}
	return made, err
}

// varying returns the script of base with other values for some calls. What is made from those follows them if follow is
// set, and else stays.
func (p *pinning) varying(base *run, calls map[int]bool, follow bool) script {
	replay := p.replaying(byIndex(base.values), true)
	return func(index int, c call) (Value, error) {
		isSame := index < len(base.calls) && base.calls[index].name == c.name
		switch {
		case isSame && calls[index]:
			defer p.Progress()
			return c.vary(base.values[index])
		case isSame && !follow:
			return base.values[index], nil
		}
		return replay(index, c)
	}
}

func byIndex(values []Value) map[int]Value {
	indexed := make(map[int]Value, len(values))
	for index, value := range values {
		indexed[index] = value
	}
	return indexed
}

// Draw runs templates with new values, and keeps none of them beyond the record that it returns.
func Draw(render Render) ([]Object, Record, error) {
	p := newPinning(Input{Render: render, Progress: func() {}, Now: time.Now()})
	drawn, err := p.run(p.replaying(nil, false))
	return drawn.objects, Record{Values: drawn.values}, err
}

// Probe runs templates with the record's values, for an output that is only compared. If vary is set, every value is another.
func (r Record) Probe(render Render, vary bool) ([]Object, error) {
	p := newPinning(Input{Render: render, Progress: func() {}, Now: time.Now()})
	replay := p.replaying(byIndex(r.Values), true)
	probe, err := p.run(func(index int, c call) (Value, error) {
		value, err := replay(index, c)
		if err != nil || !vary {
			return value, err
		}
		return c.vary(value)
	})
	return probe.objects, err
}
