package pass

import (
	"context"

	"github.com/trueup-gitops/trueup/internal/decide"
	"github.com/trueup-gitops/trueup/internal/desired"
	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/redact"
)

// mending is the last answer to whether a revision ends a rollback, which takes two more renderings.
type mending struct {
	pin    string
	newest inventory.Identity
	why    string
}

// whyHeld says why the newest revision, which may be nil, has to wait. It is "" if that revision ends the rollback.
func (r *Runner) whyHeld(ctx context.Context, pin inventory.Pin, newest *desired.Snapshot) string {
	rollback, stored := pin.Rollback, r.set.Inventory
	switch {
	case pin.Freeze.IsSet():
		return "the set is frozen"
	case newest == nil:
		return "it cannot be deployed yet"
	case newest.Inputs == rollback.From.Inputs || newest.Content == rollback.From.Content:
		return "it is what was rolled back"
	case decide.IsRerun(newest.Rendering(), stored.History()):
		return "it was deployed before the rollback"
	case rollback.FailedWith != "" && rollback.FailedWith != newest.Inputs && !stored.Revisions().Restored:
		return "" // The bad revision has never gone, so nothing can bring it back.
	case newest.Recipe.Digest == rollback.To.Recipe.Digest:
		return ""
	case r.mending.pin == pin.Key() && r.mending.newest == newest.Identity:
		return r.mending.why
	}
	good, err := r.recall(ctx, rollback.To, nil)
	var bad *desired.Snapshot
	if err == nil {
		bad, err = r.recall(ctx, rollback.From, nil)
	}
	if err != nil {
		return "it cannot be compared with what was rolled back, which can no longer be rendered"
	}
	r.mending = mending{pin: pin.Key(), newest: newest.Identity}
	if fields := decide.Unmended(good.Manifests, bad.Manifests, newest.Manifests); len(fields) > 0 {
		r.mending.why = redact.Shorten("it still has what was rolled back in "+object.Few(fields), maxHeldReason)
	}
	return r.mending.why
}
