package apply

import (
	"errors"
	"regexp"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The server has no error code for immutability, only these phrases.
var immutablePhrase = regexp.MustCompile(`(?i)immutable|may not change once set|may not be changed|cannot change roleRef|` +
	`can ?not be (updated|changed|modified)|updates to .* (are|is) forbidden|pod updates may not|may not be updated`)

// isRefusal reports whether validation or admission judged the resulting object, so that another result might pass.
func isRefusal(err error) bool {
	if err == nil || isOtherObject(err) {
		return false
	}
	return apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) || strings.Contains(err.Error(), "denied the request")
}

// isOtherObject reports whether a UID precondition failed: the object was deleted, and perhaps made again.
func isOtherObject(err error) bool {
	for _, cause := range causes(err) {
		if cause.Field == "metadata.uid" {
			return true
		}
	}
	return apierrors.IsNotFound(err)
}

func isImmutable(err error) bool {
	if !isRefusal(err) {
		return false
	}
	// The causes leave out the object's name, which might itself contain a phrase.
	all := causes(err)
	for _, cause := range all {
		if immutablePhrase.MatchString(cause.Message) {
			return true
		}
	}
	return len(all) == 0 && immutablePhrase.MatchString(err.Error())
}

// provesImmutable is the stricter test before anything is deleted: validation must name the field. A policy that
// says "cannot be modified" during a change freeze is no reason to recreate.
func provesImmutable(err error) bool {
	return apierrors.IsInvalid(err) && !isOtherObject(err) && slices.ContainsFunc(causes(err), func(cause metav1.StatusCause) bool {
		return cause.Field != "" && immutablePhrase.MatchString(cause.Message)
	})
}

func causes(err error) []metav1.StatusCause {
	var status apierrors.APIStatus
	if errors.As(err, &status) && status.Status().Details != nil {
		return status.Status().Details.Causes
	}
	return nil
}

// causeFields names the fields that the server objects to, without the values that its message quotes.
func causeFields(err error) []string {
	var fields []string
	for _, cause := range causes(err) {
		if cause.Field != "" {
			fields = append(fields, "."+cause.Field)
		}
	}
	return fields
}
