// Package apierror reads the API server's errors. The server has no code for much of what trueup must tell apart, so
// this is the one place that matches on its words.
package apierror

import (
	"context"
	"crypto/tls"
	"errors"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Kind is what an error means.
type Kind int

const (
	// Other is no error, or one that calls for nothing but to be reported.
	Other Kind = iota
	// Unanswered means that the network failed. A write may have been made all the same.
	Unanswered
	// Overloaded is the server's own fault, and no verdict on the request.
	Overloaded
	// WebhookDown means that the server could not reach a webhook.
	WebhookDown
	// Misfit means that the manifest does not fit its kind's schema.
	Misfit
	// Unserved means that the address leads nowhere, so that nothing is known of the object.
	Unserved
	// Absent means that the object, or one that it needs, does not exist.
	Absent
	// Replaced means that the object was deleted, and perhaps made again.
	Replaced
	// Denied means that RBAC does not allow the request.
	Denied
	// Refused means that validation or admission judged the resulting object, so that another result might pass.
	Refused
	// Immutable is a refusal because a field may not change.
	Immutable
	// LoginFailed means that the server rejects the credentials, or that they could not be had.
	LoginFailed
)

// Cause is an error of the server, taken apart.
type Cause struct {
	Kind Kind
	// Fields are the paths that the server objects to, and Frozen those that it calls immutable.
	Fields, Frozen []string
	// Unknown, NotText and Malformed say how a Misfit does not fit, if the server tells.
	Unknown, NotText, Malformed []string
	// NodePort is one that is taken, and Namespace one that does not exist.
	NodePort, Namespace string
	// Check is what refused the request or is down, and CheckName and Binding name it, if the server does.
	Check              Check
	CheckName, Binding string
	// Circumstantial is set if the same request may succeed once something else in the cluster has changed.
	Circumstantial bool
}

var (
	immutable = regexp.MustCompile(`(?i)immutable|may not change once set|may not be changed|cannot change roleRef|` +
		`can ?not be (updated|changed|modified)|updates to .* (are|is) forbidden|pod updates may not|may not be updated`)
	// The server answers these with HTTP 500.
	misfit = regexp.MustCompile(`failed to create typed|field not declared in schema|failed to convert|convert CR to an invalid group|quantities must match`)

	failedLogin      = regexp.MustCompile(`getting credentials: |failed to refresh token|No valid id-token`)
	accessDenied     = regexp.MustCompile(`cannot \w+ resource`)
	failedWebhook    = regexp.MustCompile(`failed calling webhook "|conversion webhook for .* failed`)
	takenPort        = regexp.MustCompile(`nodePort: Invalid value: (\d+): provided port is already allocated`)
	missingNamespace = regexp.MustCompile(`^namespaces "([^"]+)" not found`)
)

// Of classifies err, which may be nil.
func Of(err error) Cause {
	var answer apierrors.APIStatus
	if apierrors.IsUnauthorized(err) || (err != nil && !errors.As(err, &answer) && failedLogin.MatchString(err.Error())) {
		return Cause{Kind: LoginFailed}
	}
	if !errors.As(err, &answer) {
		var untrusted *tls.CertificateVerificationError
		if err == nil || errors.As(err, &untrusted) || errors.Is(err, context.Canceled) {
			return Cause{}
		}
		return Cause{Kind: Unanswered}
	}
	status := answer.Status()
	f := Cause{NodePort: captured(takenPort, status.Message), Namespace: captured(missingNamespace, status.Message)}
	f.readCheck(status.Message)
	for _, cause := range causes(status) {
		if cause.Field == "" {
			continue
		}
		f.Fields = append(f.Fields, "."+cause.Field)
		if apierrors.IsInvalid(err) && immutable.MatchString(cause.Message) {
			f.Frozen = append(f.Frozen, "."+cause.Field)
		}
	}
	f.Kind = f.kindOf(err, status)
	f.Circumstantial = f.Check != NoCheck || f.NodePort != "" || f.Kind == Absent || f.Kind == Unserved || apierrors.IsForbidden(err)
	if f.Kind == Misfit {
		f.readMisfits(status.Message)
	}
	return f
}

func (f Cause) kindOf(err error, status metav1.Status) Kind {
	switch {
	case apierrors.IsNotFound(err) && (apierrors.IsUnexpectedServerError(err) || status.Details == nil || status.Details.Name == ""):
		return Unserved
	case apierrors.IsNotFound(err):
		return Absent
	case slices.Contains(f.Fields, ".metadata.uid"):
		return Replaced
	case failedWebhook.MatchString(status.Message):
		return WebhookDown
	case misfitList.MatchString(status.Message), status.Code >= http.StatusInternalServerError && misfit.MatchString(status.Message):
		return Misfit
	case apierrors.IsInvalid(err), apierrors.IsBadRequest(err), strings.Contains(status.Message, "denied the request"):
		return kindOfRefusal(status)
	case accessDenied.MatchString(status.Message):
		return Denied
	case status.Code == http.StatusTooManyRequests, status.Code >= http.StatusInternalServerError:
		return Overloaded
	}
	return Other
}

// kindOfRefusal prefers the causes, as they leave out the object's name, which might itself contain a phrase.
func kindOfRefusal(status metav1.Status) Kind {
	all := causes(status)
	if len(all) == 0 {
		all = []metav1.StatusCause{{Message: status.Message}}
	}
	if slices.ContainsFunc(all, func(cause metav1.StatusCause) bool { return immutable.MatchString(cause.Message) }) {
		return Immutable
	}
	return Refused
}

// Is reports whether err is of one of these kinds.
func Is(err error, kinds ...Kind) bool { return err != nil && slices.Contains(kinds, Of(err).Kind) }

// IsVerdict reports whether the server answered err about the request itself, and so did not carry it out.
func IsVerdict(err error) bool {
	var answer apierrors.APIStatus
	return errors.As(err, &answer) && !Is(err, Overloaded)
}

// MayPass reports whether err is a failure of the network, the login, the server or a webhook, which says nothing of
// the request.
func MayPass(err error) bool {
	var request *url.Error
	cutShort := errors.As(err, &request) || errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded)
	return cutShort || apierrors.IsUnauthorized(err) || Is(err, Overloaded, WebhookDown)
}

func causes(status metav1.Status) []metav1.StatusCause {
	if status.Details == nil {
		return nil
	}
	return status.Details.Causes
}

func captured(pattern *regexp.Regexp, message string) string {
	if match := pattern.FindStringSubmatch(message); match != nil {
		return match[1]
	}
	return ""
}

var (
	misfitList = regexp.MustCompile(`(?s)failed to create typed patch object \(.*?Kind=\w+\): (?:errors:\n)?(.*)`)
	// goValue is the server's dump of the value that it found.
	goValue = regexp.MustCompile(`, got &.*`)
)

// readMisfits reads the server's list of faults, which comes in no fixed order.
func (f *Cause) readMisfits(message string) {
	list := captured(misfitList, message)
	for i, line := range strings.Split(list, "\n") {
		if line == "" || (i > 0 && !strings.HasPrefix(line, "  .")) {
			continue // It is more of a value.
		}
		text := goValue.ReplaceAllString(strings.TrimSpace(line), "")
		if path, unknown := strings.CutSuffix(text, ": field not declared in schema"); unknown {
			f.Unknown = append(f.Unknown, path)
		} else if path, notText := strings.CutSuffix(text, ": expected string"); notText {
			f.NotText = append(f.NotText, path)
		} else {
			f.Malformed = append(f.Malformed, text)
		}
	}
	slices.Sort(f.Unknown)
	slices.Sort(f.NotText)
	slices.Sort(f.Malformed)
}

var objectName = regexp.MustCompile(`\w([\w.:-]*\w)?`)

// Blames reports whether the error of the object named subject is that another, of this kind and name, is missing.
func Blames(err error, subject, kind, name string) bool {
	// The message begins by naming the object itself.
	message := strings.Replace(err.Error(), `"`+subject+`" is forbidden`, "", 1)
	if !slices.Contains(objectName.FindAllString(message, -1), name) {
		return false
	}
	return apierrors.IsNotFound(err) || (apierrors.IsForbidden(err) && strings.Contains(strings.ToLower(err.Error()), strings.ToLower(kind)))
}

// Names reports whether err has this name as a word of its own.
func Names(err error, name string) bool {
	return slices.Contains(objectName.FindAllString(err.Error(), -1), name)
}
