package telemetry

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/trueup-gitops/trueup/internal/document"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/redact"
	"github.com/trueup-gitops/trueup/internal/web"
)

const (
	// A burst ends after a pause of burstGap, or after maxBurst.
	burstGap, maxBurst = 2 * time.Second, 20 * time.Second
	// Slack cuts a message at 4,000 characters.
	maxLines, maxLine, maxText = 12, 1900, 3900
	maxListed                  = 100
)

// Receiver is where notifications go. The URL is a credential, so no error has it.
type Receiver struct{ URL, File string }

// IsSet reports whether there is one.
func (r Receiver) IsSet() bool { return r != Receiver{} }

// Address reads the file each time, so that the URL can be rotated.
func (r Receiver) Address() (string, error) {
	flag, address := "--notify-url", r.URL
	if r.File != "" {
		content, err := os.ReadFile(r.File)
		if err != nil {
			return "", fmt.Errorf("--notify-url-file: %w", err)
		}
		flag = "the content of --notify-url-file"
		address = strings.TrimSpace(string(document.Decode(content)))
	}
	if parsed, err := url.Parse(address); err != nil || parsed.Host == "" || (parsed.Scheme != "http" && parsed.Scheme != "https") {
		return "", errors.New(flag + " must be an http:// or https:// URL")
	}
	return address, nil
}

// notification is one message. Slack shows its text, and ignores the rest.
type notification struct {
	Text string `json:"text"`
	// Markup is off, so that a name stays text.
	Markup     bool     `json:"mrkdwn"`
	APIVersion string   `json:"apiVersion"`
	Kind       string   `json:"kind"`
	Events     []notice `json:"events"`
	// Omitted counts the events beyond those.
	Omitted int `json:"omitted,omitempty"`
}

type notice struct {
	Time      time.Time `json:"time"`
	Set       string    `json:"set"`
	Reason    string    `json:"reason"`
	Warning   bool      `json:"warning"`
	Kind      string    `json:"kind,omitempty"`
	Namespace string    `json:"namespace,omitempty"`
	Name      string    `json:"name,omitempty"`
	User      string    `json:"user,omitempty"`
	Message   string    `json:"message"`
}

// burst is the events of one message.
type burst struct {
	listed  []notice
	omitted int
}

// add lets a warning, or news of a whole set, take the place of a lesser event.
func (b *burst) add(e Event) {
	n := notice{Time: e.at.UTC(), Set: e.Set, Reason: e.Reason, Warning: e.Warning, User: e.User, Message: e.Message}
	if !e.OfSet {
		n.Kind, n.Namespace, n.Name = e.Object.Kind, e.Object.Namespace, e.Object.Name
	}
	b.listed = append(b.listed, n)
	if len(b.listed) > maxListed {
		b.sort()
		b.listed = b.listed[:maxListed]
		b.omitted++
	}
}

func (b *burst) sort() {
	rank := func(n notice) int {
		switch {
		case n.Name == "":
			return 0
		case n.Warning:
			return 1
		}
		return 2
	}
	slices.SortStableFunc(b.listed, func(x, y notice) int { return rank(x) - rank(y) })
}

// Slack takes these three for the start of a link or a mention, even without markup.
var slackEscape = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;")

func (b *burst) notification() notification {
	if len(b.listed) > maxLines {
		b.sort()
	}
	var lines []string
	size := 0
	for _, n := range b.listed[:min(len(b.listed), maxLines)] {
		text := n.Message
		if n.Name != "" {
			text = object.ID{Kind: n.Kind, Namespace: n.Namespace, Name: n.Name}.String() + ": " + text
		}
		line := slackEscape.Replace(redact.Shorten(redact.Printable(n.Set+": "+text), maxLine))
		if size += utf8.RuneCountInString(line) + 1; size > maxText && len(lines) > 0 {
			break
		}
		lines = append(lines, line)
	}
	if more := len(b.listed) + b.omitted - len(lines); more > 0 {
		lines = append(lines, fmt.Sprintf("and %d more", more))
	}
	return notification{Text: strings.Join(lines, "\n"), APIVersion: object.APIVersion, Kind: "Notification", Events: b.listed, Omitted: b.omitted}
}

// collect returns the burst that first begins.
func collect(first Event, queue <-chan Event) *burst {
	b := &burst{}
	b.add(first)
	for end := time.After(maxBurst); ; {
		select {
		case next, open := <-queue:
			if !open {
				return b
			}
			b.add(next)
		case <-time.After(burstGap):
			return b
		case <-end:
			return b
		}
	}
}

func (r Receiver) send(ctx context.Context, transport http.RoundTripper, b *burst) error {
	address, err := r.Address()
	if err != nil {
		return err
	}
	body, err := json.Marshal(b.notification())
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, address, bytes.NewReader(body))
	if err != nil {
		return withoutURL(err)
	}
	request.Header.Set("Content-Type", "application/json")
	// A redirect would turn the POST into a GET, which seems to succeed.
	client := &http.Client{Transport: web.Retrying(transport), CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	response, err := client.Do(request)
	if err != nil {
		return withoutURL(err)
	}
	defer response.Body.Close()
	if response.StatusCode >= http.StatusMultipleChoices {
		return fmt.Errorf("HTTP %d", response.StatusCode)
	}
	return nil
}

func withoutURL(err error) error {
	for failed := new(url.Error); errors.As(err, &failed); {
		err = failed.Err
	}
	return err
}
