package engine

import (
	"fmt"
	"strings"
	"time"

	"github.com/trueup-gitops/trueup/internal/decide"
	"github.com/trueup-gitops/trueup/internal/inventory"
)

// This file follows a fix that was made by hand under a pause, until the source has it.

// noteFix is for an object whose values match. It returns the reason with a word on the pause, if the source has taken up a fix.
func (st *Step) noteFix(reason string) string {
	record := st.record()
	hadFix := !record.DriftedSince.IsZero() || record.FixMerged != "" || (st.deployment && st.Changes())
	if st.seen == nil || !hadFix || !st.IsPaused() {
		return reason
	}
	st.update(true, func(record *inventory.Record) { record.FixMerged = st.seen.Content })
	st.entry.FixMerged = true
	return strings.TrimPrefix(reason+"; "+decide.PauseCanEnd, "; ")
}

// noteUnmerged is for a paused object that differs from the source. ends is zero unless that is soon to be corrected.
func (st *Step) noteUnmerged(ends time.Time) {
	if st.record().FixMerged != "" {
		st.update(true, func(record *inventory.Record) { record.FixMerged = "" })
	}
	if ends.IsZero() {
		return
	}
	warning := fmt.Sprintf("the pause ends at %s, and the source lacks this object's edits, which are then reverted; "+
		"run trueup keep %s/%s in a checkout and merge the result, or extend the pause", decide.Timestamp(ends), st.manifest.Kind, st.manifest.Name)
	st.Warn(warning)
	if announced := &st.state.past.announced; !announced.pauseEnds.Equal(ends) {
		announced.pauseEnds = ends
		st.announce(true, "PauseEnding", warning)
	}
}
