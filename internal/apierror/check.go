package apierror

import "regexp"

// Check is a step of admission whose answer depends on other objects than the one that is written.
type Check int

// The checks. Expansion is a StorageClass's leave for a claim to grow.
const (
	NoCheck Check = iota
	Webhook
	Conversion
	Policy
	PodSecurity
	Quota
	LimitRange
	Expansion
)

// checks capture the check's name, and then its binding.
var checks = []struct {
	check   Check
	pattern *regexp.Regexp
}{
	{Webhook, regexp.MustCompile(`(?:failed calling|admission) webhook "([^"]+)"`)},
	{Conversion, regexp.MustCompile(`conversion webhook for .* failed`)},
	{Policy, regexp.MustCompile(`ValidatingAdmissionPolicy '([^']+)'(?: with binding '([^']+)')? denied request`)},
	{PodSecurity, regexp.MustCompile(`violates PodSecurity`)},
	{Quota, regexp.MustCompile(`(?:exceeded|failed|unknown for) quota: ([\w.-]+)`)},
	{LimitRange, regexp.MustCompile(`(?:maximum|minimum) \S+ usage per|max limit to request ratio`)},
	{Expansion, regexp.MustCompile(`must support resize`)},
}

func (f *Cause) readCheck(message string) {
	for _, known := range checks {
		if match := known.pattern.FindStringSubmatch(message); match != nil {
			match = append(match, "", "")
			f.Check = known.check
			f.CheckName = match[1]
			f.Binding = match[2]
			return
		}
	}
}
