package report

import (
	"strings"
	"time"

	"github.com/trueup-gitops/trueup/internal/object"
)

// Refusal is a revision of which nothing was written. All that it leaves in the cluster is an Event.
type Refusal struct {
	Time     time.Time
	Revision string
	object.Authorship
	// Cause has no values.
	Cause string
}

const (
	beforeCause = ", and wrote none of it: "
	// These are annotations of the Event.
	authorKey, subjectKey = "trueup.gitops/author", "trueup.gitops/subject"
)

// Message is that of the Event.
func (r Refusal) Message() string { return "refused " + r.Revision + beforeCause + r.Cause }

// Annotations are those of the Event.
func (r Refusal) Annotations() map[string]string {
	return map[string]string{authorKey: r.Author, subjectKey: r.Subject}
}

// RefusalOf reads an Event. That of an earlier release has no annotations.
func RefusalOf(at time.Time, message string, annotations map[string]string) Refusal {
	revision, cause, _ := strings.Cut(strings.TrimPrefix(message, "refused "), beforeCause)
	return Refusal{Time: at, Revision: revision, Cause: cause, Authorship: object.Authorship{Author: annotations[authorKey], Subject: annotations[subjectKey]}}
}
