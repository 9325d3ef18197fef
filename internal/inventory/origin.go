package inventory

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"strings"
	"time"

	"github.com/trueup-gitops/trueup/internal/object"
)

// Revisions says where the set as a whole stands.
type Revisions struct {
	Revision string `json:"revision"`
	Identity
	// Earlier is the last revision that was applied in full, while the one in force is not.
	Earlier string `json:"earlier,omitempty"`
	// Underway is set until a run has either completed the revision in force or seen the server refuse part of it.
	Underway bool `json:"underway,omitempty"`
	// Installing is set until the set's first rollout is complete.
	Installing bool    `json:"installing,omitempty"`
	Release    Release `json:"release,omitzero"`
	Recipe     Recipe  `json:"recipe,omitzero"`
	// Restored is set if a rollback has put it in force, which has left out some of it.
	Restored bool `json:"restored,omitempty"`
	Origin
	// Time is when the revision came into force.
	Time time.Time `json:"time,omitzero"`
	// Former is where the set came from before, for as long as objects from there await pruning.
	Former Former `json:"former,omitzero"`
}

// Identity says what a revision rendered, whichever commit it came from. It is empty in the inventories of earlier releases.
type Identity struct {
	// Inputs is a digest of the files that were read, the values and the flags.
	// It covers neither the commit nor anything from the cluster. Beside Flux it stands for one of Flux's runs.
	Inputs string `json:"inputs,omitempty"`
	// Content is a digest of the manifests. Two revisions with the same content are one rollout.
	Content string `json:"content,omitempty"`
}

// Has reports whether a revision is the one in force. Only an inventory of an earlier release goes by its name.
func (r Revisions) Has(name string, identity Identity) bool {
	if r.Content == "" {
		return r.Revision == name
	}
	return r.Content == identity.Content
}

// Equal reports whether both say the same.
func (r Revisions) Equal(other Revisions) bool { return reflect.DeepEqual(r, other) }

// rollout tells one rollout from another.
func (r Revisions) rollout() string { return cmp.Or(r.Content, r.Revision) }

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

// Superseded returns the error of a run that finds another revision in force than its own.
func Superseded(stored Revisions) error {
	return fmt.Errorf("another run of this set has begun to apply revision %s; the rest, and pruning, is left to it", stored.Revision)
}

// Inherit makes an empty inventory that of a set which had another name. Each object is marked, as it has yet to get the
// new labels. A hook or a Job is not, or it would run again.
func (inv *Inventory) Inherit(former *Inventory) {
	former.mu.RLock()
	defer former.mu.RUnlock()
	inv.mu.Lock()
	defer inv.mu.Unlock()
	inv.current = former.current
	inv.current.records = maps.Clone(former.current.records)
	inv.current.Path = "" // A renamed folder is no other source.
	for id, shared := range inv.current.records {
		record := *shared
		record.Inherited = !record.Hook && !object.RunsOnce(id.GroupKind())
		record.Deploying = record.Deploying || record.Inherited
		inv.current.records[id] = &record
		inv.modified[id] = struct{}{}
	}
}
