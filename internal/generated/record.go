// Package generated makes the rendering of a chart a function. It supplies the template functions that return something
// else at each call, records what they returned, and replays that. It knows a value by the places where it lands, which
// it finds by rendering again with that value changed.
//
// Within one run, a spot is a field of an object, a span is the part of that field's text which one call decides, and a
// landing is a span in its spot. A Place names a landing so that it can be found in the run of another revision.
package generated

import (
	"regexp"
	"slices"
	"strings"

	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/secrecy"
)

// Record is what a set keeps of its generated values. docs/reference/inventory.md describes its stored form.
type Record struct {
	// Values has one value for each call of the last rendering, in order.
	Values []Value `json:"values,omitempty"`
	// Unused has the values of earlier renderings whose objects the set still has.
	Unused []Value `json:"unused,omitempty"`
	// Output is a digest of what the templates made of Values.
	Output string `json:"output,omitempty"`
	Swaps  []Swap `json:"swaps,omitempty"`
}

// Value is what one call of a generator returned.
type Value struct {
	Func string `json:"func"`
	// Args is a digest of the arguments that it was made for.
	Args string `json:"args,omitempty"`
	Text string `json:"text"`
	// Key is the private key of a certificate.
	Key    string  `json:"key,omitempty"`
	Places []Place `json:"places,omitempty"`
	// Release is set for a value that names a Job, and so lasts for that revision of the release alone.
	Release int `json:"release,omitempty"`
	// StandIn is set if the true value could not be recovered. Swaps then put the live text in its places.
	StandIn bool `json:"standIn,omitempty"`
	// KeyLost is set if Key is a stand-in, as no object had the true one.
	KeyLost bool `json:"keyLost,omitempty"`
}

// Place is where a value lands.
type Place struct {
	// Object has * for any part of its name that is generated.
	Object object.ID `json:"object"`
	Field  string    `json:"field,omitempty"`
	// These digests tell the values of one field apart. Near and Next are of the words before and after the value.
	// Path and Block are of ever more of the text around it.
	Next  string `json:"next,omitempty"`
	Near  string `json:"near,omitempty"`
	Path  string `json:"path,omitempty"`
	Block string `json:"block,omitempty"`
	// Checksum is set if the field has only a digest that is there to restart Pods.
	Checksum bool `json:"checksum,omitempty"`
}

// Swap replaces a text in one field, for as long as the templates render that text there.
type Swap struct {
	Object object.ID `json:"object"`
	Field  string    `json:"field"`
	From   []byte    `json:"from"`
	To     []byte    `json:"to"`
	// Release, if set, is the one revision of the release for which the swap counts.
	Release int `json:"release,omitempty"`
}

// IsEmpty reports whether there is nothing to keep.
func (r Record) IsEmpty() bool { return len(r.Values)+len(r.Unused)+len(r.Swaps) == 0 }

// LandsIn reports whether the last rendering put a generated value into an object.
func (r Record) LandsIn(id object.ID) bool {
	return slices.ContainsFunc(r.Values, func(value Value) bool { return value.landsIn(func(in object.ID) bool { return in == id }) })
}

func (v Value) landsIn(matches func(object.ID) bool) bool {
	return slices.ContainsFunc(v.Places, func(place Place) bool { return !place.Checksum && matches(place.Object) })
}

// KeepFor drops the unused values that none of these objects has.
func (r *Record) KeepFor(exists func(object.ID) bool) {
	r.Unused = slices.DeleteFunc(slices.Clone(r.Unused), func(value Value) bool { return !value.landsIn(exists) })
}

// SharingWithSecrets returns the objects that have something made from a value that a Secret has too, or a field
// whose name says that it is secret.
func (r Record) SharingWithSecrets() map[object.ID]bool {
	sharing := map[object.ID]bool{}
	for _, value := range r.Values {
		isInSecret := slices.ContainsFunc(value.Places, func(place Place) bool {
			return place.isSecretData() || secrecy.NamesSecret(strings.TrimSuffix(place.Field, "/value"))
		})
		if family := families[value.Func]; family == privateKey || (isInSecret && family != clock) {
			for _, place := range value.Places {
				sharing[place.Object] = sharing[place.Object] || !place.Checksum
			}
		}
	}
	return sharing
}

func (p Place) isSecretData() bool {
	return p.Object.GroupKind() == object.Secret && strings.HasPrefix(p.Field, "/data/")
}

var hexDigest = regexp.MustCompile(`^[0-9a-f]{32,128}$`)

// IsChecksum reports whether a text is a digest that only tells a workload of a change. In a Secret or a ConfigMap such a
// text may be a password.
func IsChecksum(id object.ID, field, text string) bool {
	return hexDigest.MatchString(text) && (isMetadata(field) || !HasDataKeys(id))
}

func isMetadata(field string) bool {
	return strings.Contains(field, "/metadata/annotations/") || strings.Contains(field, "/metadata/labels/")
}

// HasDataKeys reports whether an object is a Secret or a ConfigMap.
func HasDataKeys(id object.ID) bool {
	return id.Group == "" && (id.Kind == "Secret" || id.Kind == "ConfigMap")
}
