// Package redact keeps secret values out of messages that other programs wrote.
package redact

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/trueup-gitops/trueup/internal/object"
)

// Mask replaces a secret value.
const Mask = "***"

// shortSecret is the length below which a value is masked only as a whole word, or every message would be garbled.
const shortSecret = 6

// Secrets is a list of values that must not be shown.
type Secrets []string

// Add records value, with the forms that it takes in messages: encoded, decoded, quoted, in JSON and line by line.
// Of a URL it also records the password.
func (s *Secrets) Add(value string) {
	plains := []string{value}
	if decoded, err := base64.StdEncoding.DecodeString(value); err == nil {
		plains = append(plains, string(decoded))
	}
	for _, plain := range plains {
		if address, err := url.Parse(strings.TrimSpace(plain)); err == nil {
			if password, has := address.User.Password(); has {
				*s = append(*s, password)
			}
		}
		quoted := strconv.Quote(plain)
		*s = append(*s, plain, quoted[1:len(quoted)-1], url.QueryEscape(plain), base64.StdEncoding.EncodeToString([]byte(plain)))
		inJSON := string(object.JSON(plain))
		*s = append(*s, inJSON[1:len(inJSON)-1])
		for line := range strings.Lines(plain) {
			*s = append(*s, strings.TrimSpace(line))
		}
	}
}

// AddObject records the values of a decoded object, without those that only say which object it is.
func (s *Secrets) AddObject(content map[string]any) {
	for key, value := range content {
		switch key {
		case "apiVersion", "kind", "type", "immutable", "status", "sops":
		case "metadata":
			if metadata, ok := value.(map[string]any); ok {
				s.addTree(metadata["annotations"])
				s.addInvalidLabels(metadata["labels"])
			}
		default:
			s.addTree(value)
		}
	}
}

// addInvalidLabels records the labels that the server is going to quote in its refusal. Any other would garble messages.
func (s *Secrets) addInvalidLabels(labels any) {
	for _, node := range object.Walk(labels) {
		if value, isText := node.(string); isText && len(validation.IsValidLabelValue(value)) > 0 {
			s.Add(value)
		}
	}
}

func (s *Secrets) addTree(root any) {
	for _, node := range object.Walk(root) {
		if node != nil && object.IsLeaf(node) {
			s.Add(fmt.Sprint(node))
		}
	}
}

// Long returns the secrets that would not turn up in a name by chance.
func (s Secrets) Long() Secrets {
	return slices.DeleteFunc(slices.Clone(s), func(secret string) bool { return len(secret) < shortSecret })
}

// Text returns text with every secret masked.
func (s Secrets) Text(text string) string {
	longestFirst := slices.SortedFunc(slices.Values(s), func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	for _, secret := range longestFirst {
		if secret == "" || !strings.Contains(text, secret) {
			continue
		}
		if len(secret) >= shortSecret {
			text = strings.ReplaceAll(text, secret, Mask)
		} else if word, err := regexp.Compile(`(^|[^\w./-])` + regexp.QuoteMeta(secret) + `($|[^\w/-])`); err == nil {
			text = word.ReplaceAllString(text, "${1}"+Mask+"${2}")
		}
	}
	return text
}

// Error returns err with every secret masked in its message. errors.Is and errors.As still see the original.
func (s Secrets) Error(err error) error {
	if err == nil || len(s) == 0 {
		return err
	}
	return Reworded(err, s.Text(err.Error()))
}

// Reworded returns err with a message that its caller has masked.
func Reworded(err error, message string) error { return &masked{message: message, cause: err} }

// masked has no Unwrap, so that no logger can walk down to the original message.
type masked struct {
	message string
	cause   error
}

func (m *masked) Error() string        { return m.message }
func (m *masked) Is(target error) bool { return errors.Is(m.cause, target) }
func (m *masked) As(target any) bool   { return errors.As(m.cause, target) }

var (
	userInfo = regexp.MustCompile(`(://)[^\s"']*@([^\s"'@/]+(/|$|[\s"']))`)
	query    = regexp.MustCompile(`(://[^\s"'?]+)\?[^\s"']+`)
	atDigest = regexp.MustCompile(`@sha\d+:`)
)

// URLs returns text without the user, password and query of any URL in it.
func URLs(text string) string {
	const digestMark = "\x00"
	text = atDigest.ReplaceAllStringFunc(text, func(at string) string { return digestMark + at[1:] })
	text = query.ReplaceAllString(userInfo.ReplaceAllString(text, "$1$2"), "$1")
	return strings.ReplaceAll(text, digestMark, "@")
}

var scpUser = regexp.MustCompile(`^[^/@]+@([\w.-]+:)`)

// GitURL is URLs for one address, which may also be written user@host:path.
func GitURL(address string) string {
	if strings.Contains(address, "://") {
		return URLs(address)
	}
	return scpUser.ReplaceAllString(address, "$1")
}
