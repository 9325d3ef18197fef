// Package page shows the model of internal/status in a browser: served by a daemon, or as one file. It only reads.
package page

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"html/template"
	"io"
	"strings"
	"time"

	"github.com/trueup-gitops/trueup/internal/redact"
	"github.com/trueup-gitops/trueup/internal/status"
)

var (
	//go:embed *.html
	templateFiles embed.FS
	//go:embed style.css
	style string
	//go:embed script.js
	script string

	templates = template.Must(template.New("").Funcs(template.FuncMap{
		"style":  func() template.CSS { return template.CSS(style) },
		"script": func() template.JS { return template.JS(script) },
		"iso":    func(t time.Time) string { return t.UTC().Format(time.RFC3339) },
		"utc":    func(layout string, t time.Time) string { return t.UTC().Format(layout) },
		"join":   strings.Join,
	}).ParseFS(templateFiles, "*.html"))

	// policy lets the page run its own style and script, ask its own server, and nothing else.
	policy = "default-src 'none'; style-src " + hashOf(style) + "; script-src " + hashOf(script) +
		"; connect-src 'self'; img-src data:; form-action 'self'; base-uri 'none'"
)

func hashOf(text string) string {
	sum := sha256.Sum256([]byte(text))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}

// Overview is all that the page is made from.
type Overview struct {
	// Name is the daemon's, or "".
	Name string
	Time time.Time
	Sets []status.Set
	// Problems are those of no one set.
	Problems []string
	// RemembersSince is when the daemon began the history of the sets that it guards, or zero.
	RemembersSince time.Time
}

// document is one answer of the server, or the whole file. A view that is nil is left out.
type document struct {
	*site
	Title, View, Query string
	Sets               *setsView
	Changes, Edits     *timeline
	Details            []detail
	// Notice takes the place of any view.
	Notice string
}

// Policy is for a file, which has no headers.
func (document) Policy() string { return policy }

// WriteFile writes the page with all of its views.
func WriteFile(out io.Writer, report status.Report) error {
	o := Overview{Time: report.Time, Sets: report.All(), Problems: report.Warnings}
	for _, unseen := range report.Unseen {
		o.Problems = append(o.Problems, "cannot read "+unseen.Resource+": "+unseen.Reason)
	}
	s := newSite(o, false)
	d := document{site: s, Title: s.headline(), Sets: s.list(""), Changes: s.timeline(changesView, "", 0), Edits: s.timeline(editsView, "", 0)}
	for _, r := range s.rows {
		d.Details = append(d.Details, s.detail(r))
	}
	return d.write(out)
}

// write spells out the characters that would hide or reorder the text around them.
func (d document) write(out io.Writer) error {
	var raw, printable bytes.Buffer
	if err := templates.ExecuteTemplate(&raw, "document.html", d); err != nil {
		return err
	}
	for line := range strings.Lines(raw.String()) {
		printable.WriteString(redact.Printable(strings.TrimSuffix(line, "\n")))
		printable.WriteByte('\n')
	}
	_, err := printable.WriteTo(out)
	return err
}
