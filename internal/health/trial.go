package health

import "time"

// Trial says whether a deploy has become ready. One that fails again within a minute has not, and must then stay ready for
// a while. The zero value is a deploy that has just been made.
type Trial struct {
	// readySince is zero while the set is not ready. relapsed is set once it has failed again.
	readySince       time.Time
	relapsed, passed bool
}

// Note takes whether the set is ready now. It returns whether that is to be on record, and when to ask again.
func (t *Trial) Note(ready bool, now time.Time) (hasBecomeReady bool, next time.Time) {
	t.passed = t.passed || (!t.readySince.IsZero() && now.Sub(t.readySince) >= patience)
	switch {
	case t.passed:
		return true, next
	case !ready:
		t.relapsed = t.relapsed || !t.readySince.IsZero()
		t.readySince = time.Time{}
		return false, next
	case t.readySince.IsZero():
		t.readySince = now
	}
	if steady := t.readySince.Add(steadiness); t.relapsed && steady.After(now) {
		return false, steady
	}
	return true, next
}
