package pass

import (
	"slices"
	"sync"
	"time"

	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/report"
)

const keptRefusals = 10

// refusalLog is only in memory, as a refused revision writes nothing to the inventory.
type refusalLog struct {
	mu  sync.Mutex
	all []report.Refusal
	// stands is set while the newest revision is the last of those.
	stands bool
}

func (l *refusalLog) note(result Result) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.stands = result.refused != ""
	if !l.stands {
		return
	}
	refusal := report.Refusal{Time: time.Now().UTC(), Revision: result.refused, Authorship: result.refusedBy, Cause: object.Few(result.Report.Causes())}
	if last := len(l.all) - 1; last >= 0 && l.all[last].Revision == refusal.Revision {
		l.all[last].Cause = refusal.Cause
		return
	}
	l.all = append(l.all[max(0, len(l.all)-keptRefusals+1):], refusal)
}

// Refusals returns the last revisions that this process has refused, the oldest first, and whether the last is still the newest.
func (r *Runner) Refusals() (all []report.Refusal, stands bool) {
	r.refusals.mu.Lock()
	defer r.refusals.mu.Unlock()
	return slices.Clone(r.refusals.all), r.refusals.stands
}
