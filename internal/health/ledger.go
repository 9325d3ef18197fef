package health

import (
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/trueup-gitops/trueup/internal/object"
)

const (
	// patience is how long an object may be unready before a person should look. Most rollouts take less.
	patience = time.Minute
	// steadiness is how long an object must stay ready to count as recovered. A Pod that keeps crashing is ready now and then.
	steadiness = 10 * time.Second
)

// Ledger follows the objects of a set that are not simply ready, and says when a person should be told.
// The zero value is empty. It is not safe for concurrent use.
type Ledger struct {
	entries map[object.ID]*Entry
}

// Observation is an object at one moment.
type Observation struct {
	Health
	// Manifest is the digest of its manifest. Another one is another try, which gets the full time.
	Manifest string
	// Routine is set if it is no news that the object is not ready, as with a Job that runs.
	Routine bool
}

// Entry is what is known of one object.
type Entry struct {
	Observation
	// Told is what a person was told of this manifest's object, or "".
	Told string

	// unreadySince outlasts a moment of readiness, which began at readySince.
	unreadySince, readySince time.Time
	// alarmed is set from the first telling until the recovery has been told too.
	alarmed bool
}

// Note takes the latest observation of an object.
func (l *Ledger) Note(id object.ID, seen Observation, now time.Time) {
	e := l.entries[id]
	if e == nil && seen.State == Ready {
		return
	}
	if e == nil {
		if l.entries == nil {
			l.entries = map[object.ID]*Entry{}
		}
		e = &Entry{}
		l.entries[id] = e
	}
	if e.Manifest != seen.Manifest || seen.Routine {
		e.unreadySince = time.Time{}
		e.Told = ""
	}
	e.Observation = seen
	switch {
	case seen.IsUnready():
		e.readySince = time.Time{}
		if e.unreadySince.IsZero() {
			e.unreadySince = now
		}
	case e.readySince.IsZero():
		e.readySince = now
	}
}

// Retain forgets the other objects, and tells nobody.
func (l *Ledger) Retain(keep func(object.ID) bool) {
	maps.DeleteFunc(l.entries, func(id object.ID, _ *Entry) bool { return !keep(id) })
}

// Forget is for an object that is gone.
func (l *Ledger) Forget(id object.ID) { delete(l.entries, id) }

// News is what is to be told now.
type News struct {
	// Unready objects stay so until Tell is called. A recovery is returned only once.
	Unready, Recovered []object.ID
	// Next is when there may be more, or zero.
	Next time.Time
}

// Take returns the news that is due.
func (l *Ledger) Take(now time.Time) (news News) {
	isDue := func(at time.Time) bool {
		if at.After(now) && (news.Next.IsZero() || at.Before(news.Next)) {
			news.Next = at
		}
		return !at.After(now)
	}
	for id, e := range l.entries {
		switch {
		case e.IsUnready():
			if !e.Routine && e.Told == "" && isDue(e.unreadySince.Add(patience)) {
				news.Unready = append(news.Unready, id)
			}
		case isDue(e.readySince.Add(steadiness)):
			if e.alarmed && e.State == Ready {
				news.Recovered = append(news.Recovered, id)
			}
			*e = Entry{Observation: e.Observation, readySince: e.readySince}
			if e.State == Ready {
				delete(l.entries, id)
			}
		}
	}
	slices.SortFunc(news.Unready, object.Compare)
	slices.SortFunc(news.Recovered, object.Compare)
	return news
}

// Tell notes what a person is told of an object. It reports false if the object is no longer unready.
func (l *Ledger) Tell(id object.ID, told string) bool {
	e := l.entries[id]
	if e == nil || !e.IsUnready() {
		return false
	}
	e.Told = told
	e.alarmed = e.alarmed || !e.Routine
	return true
}

// Get returns the zero Entry for an object that is ready.
func (l *Ledger) Get(id object.ID) Entry {
	if e := l.entries[id]; e != nil {
		return *e
	}
	return Entry{}
}

// All visits the objects that are not simply ready, in no order.
func (l *Ledger) All() iter.Seq2[object.ID, Entry] {
	return func(yield func(object.ID, Entry) bool) {
		for id, e := range l.entries {
			if e.State != Ready && !yield(id, *e) {
				return
			}
		}
	}
}
