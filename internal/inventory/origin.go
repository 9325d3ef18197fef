package inventory

import (
	"regexp"
	"strings"
)

// Origin is where a revision came from. It is empty in the inventories of earlier releases.
type Origin struct {
	// Source has no credentials.
	Source string `json:"source,omitempty"`
	Path   string `json:"path,omitempty"`
	Commit string `json:"commit,omitempty"`
	// ReleaseName is set for a chart, which names its objects after that.
	ReleaseName  string `json:"releaseName,omitempty"`
	Chart        string `json:"chart,omitempty"`
	ChartVersion string `json:"chartVersion,omitempty"`
}

// Former is an earlier origin, and how many objects the set had then.
type Former struct {
	Origin
	Objects int `json:"objects"`
}

func (o Origin) String() string {
	flags := strings.TrimSpace(o.Source + " --path " + o.Path)
	if o.ReleaseName != "" {
		flags += " --release-name " + o.ReleaseName
	}
	return flags
}

// Replaces reports whether o is another source, path or release than the recorded one, if there is one.
func (o Origin) Replaces(recorded Origin) bool {
	renamed := o.ReleaseName != recorded.ReleaseName && o.ReleaseName != "" && recorded.ReleaseName != ""
	return recorded.Path != "" && (o.Path != recorded.Path || !SameRepository(o.Source, recorded.Source) || renamed)
}

var spelling = regexp.MustCompile(`^[a-z+]+://|(\.git)?/*$`)

// SameRepository leaves out what differs between two ways to write one address. Neither has credentials.
func SameRepository(a, b string) bool {
	plain := func(source string) string { return strings.ReplaceAll(spelling.ReplaceAllString(source, ""), ":", "/") }
	return plain(a) == plain(b)
}
