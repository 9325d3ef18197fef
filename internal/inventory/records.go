package inventory

import (
	"reflect"

	"k8s.io/apimachinery/pkg/types"

	"github.com/trueup-gitops/trueup/internal/object"
)

// records are replaced, and never changed, so that the stored and the current inventory can share them.
type records map[object.ID]*compact

// get returns the zero record for that identity if there is none.
func (r records) get(id object.ID) (Record, bool) {
	kept := r[id]
	return kept.expand(id), kept != nil
}

func (r records) put(record Record) { r[record.ID] = new(compactOf(record)) }

// compact is a Record as it is kept in memory. It has the fields that nearly every record has, in a quarter of the room.
type compact struct {
	uid                    types.UID
	manifest, state, rules string
	place                  Place
	deploying              bool
	// rest has all other fields but the identity. It is nil if they are zero.
	rest *Record
}

func compactOf(r Record) compact {
	c := compact{uid: r.UID, manifest: r.Manifest, state: r.State, rules: r.Rules, place: r.Place, deploying: r.Deploying}
	r.ID, r.UID, r.Manifest, r.State, r.Rules, r.Place, r.Deploying = object.ID{}, "", "", "", "", Place{}, false
	if !reflect.ValueOf(&r).Elem().IsZero() {
		c.rest = new(r)
	}
	return c
}

// expand returns the zero record for that identity if c is nil.
func (c *compact) expand(id object.ID) (r Record) {
	if c != nil && c.rest != nil {
		r = *c.rest
	}
	if c != nil {
		r.UID, r.Manifest, r.State, r.Rules, r.Place, r.Deploying = c.uid, c.manifest, c.state, c.rules, c.place, c.deploying
	}
	r.ID = id
	return r
}

// changed returns a copy with these changes.
func (c *compact) changed(id object.ID, changes ...func(*Record)) *compact {
	record := c.expand(id)
	for _, change := range changes {
		change(&record)
	}
	return new(compactOf(record))
}

// equals reports whether two records have the same content. Either may be nil.
func (c *compact) equals(other *compact) bool {
	if c == nil || other == nil {
		return c == other
	}
	a, b := *c, *other
	a.rest, b.rest = nil, nil
	return a == b && (c.rest == other.rest || reflect.DeepEqual(c.rest, other.rest))
}
