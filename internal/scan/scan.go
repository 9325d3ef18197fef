package scan

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/field"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/ownership"
)

// Options say what to scan.
type Options struct {
	// Namespace is "" for all.
	Namespace string
	// Tools are the prefixes of more managers that are tools in a person's hands.
	Tools []string
	// All also lists the fields of other managers, and the objects that people made and nothing deploys.
	All bool
}

// Report is a scan's result. Its JSON is trueup's output.
type Report struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	// Deployed counts the objects that have a deployer, Edited those of them with a hand edit, and HandEdits the edits.
	Deployed  int       `json:"deployed"`
	Edited    int       `json:"edited"`
	HandEdits int       `json:"handEdits"`
	Objects   []Finding `json:"objects"`
	// OtherManagers counts, for each manager that is no person's tool, the deployed objects in which it has fields.
	OtherManagers map[string]int `json:"otherManagers"`
	// OverrideManagers are those to name for trueup to take the edits back.
	OverrideManagers []string `json:"overrideManagers"`
	Unseen           []Unseen `json:"unseen"`
}

// Finding is one object.
type Finding struct {
	Target
	// Owner is "" if nothing deploys the object.
	Owner  string  `json:"owner,omitempty"`
	Edits  []Write `json:"edits,omitempty"`
	Others []Write `json:"others,omitempty"`
}

// Write is the fields that one manager has, and the deployer has not.
type Write struct {
	Manager string `json:"manager"`
	// Time is the manager's last write to the object, and User who made it, if that is known.
	Time  time.Time `json:"time,omitzero"`
	User  string    `json:"user,omitempty"`
	Paths []string  `json:"paths,omitempty"`
}

// Run scans the cluster.
func Run(ctx context.Context, client *cluster.Client, options Options) (Report, error) {
	report := Report{
		APIVersion: object.APIVersion, Kind: "Scan",
		Objects: []Finding{}, OtherManagers: map[string]int{}, OverrideManagers: []string{}, Unseen: []Unseen{},
	}
	var mu sync.Mutex
	unseen, err := Walk(ctx, client, options.Namespace, func(target Target, meta *metav1.ObjectMeta) {
		finding := Examine(target, meta, options)
		mu.Lock()
		defer mu.Unlock()
		report.add(finding, options.All)
	})
	report.Unseen = append(report.Unseen, unseen...)
	report.order()
	return report, err
}

func (r *Report) add(f Finding, all bool) {
	if f.Owner != "" {
		r.Deployed++
		r.HandEdits += len(f.Edits)
		r.Edited += min(len(f.Edits), 1)
	}
	for _, other := range f.Others {
		r.OtherManagers[other.Manager]++
	}
	if !all {
		f.Others = nil
	}
	if len(f.Edits)+len(f.Others) > 0 {
		r.Objects = append(r.Objects, f)
	}
}

// order puts hand edits first, by owner, and what nothing deploys last.
func (r *Report) order() {
	rank := func(f Finding) int {
		switch {
		case f.Owner == "":
			return 2
		case len(f.Edits) == 0:
			return 1
		}
		return 0
	}
	slices.SortFunc(r.Objects, func(a, b Finding) int {
		return cmp.Or(rank(a)-rank(b), strings.Compare(a.Owner, b.Owner), strings.Compare(a.ID().String(), b.ID().String()))
	})
	managers := map[string]bool{}
	for _, f := range r.Objects {
		for _, edit := range f.Edits {
			if f.Owner != "" && !strings.HasPrefix(edit.Manager, "kubectl") { // kubectl is always overridden.
				name, _, _ := strings.Cut(edit.Manager, " ") // A version may follow.
				managers[name] = true
			}
		}
	}
	r.OverrideManagers = append(r.OverrideManagers, slices.Sorted(maps.Keys(managers))...)
}

// Examine judges one object by its metadata.
func Examine(target Target, meta *metav1.ObjectMeta, options Options) Finding {
	finding := Finding{Target: target}
	if deployer := DeployerOf(target.ID(), meta); deployer != nil && !isCopy(target, meta) {
		deployer.examine(&finding, meta, options)
	}
	if finding.Owner == "" && options.All && len(meta.OwnerReferences) == 0 {
		finding.Edits = makersOf(meta, options.Tools)
	}
	return finding
}

// examine leaves the finding as it is unless the deployer has really written the object.
func (d *Deployer) examine(finding *Finding, meta *metav1.ObjectMeta, options Options) {
	if d.isAlone(meta) { // Most objects are, and need not have their fields parsed.
		finding.Owner = d.Title()
		return
	}
	owners, _ := ownership.OfEntries(meta.ManagedFields) // What cannot be read is nobody's.
	own := owners.Where(func(o ownership.Owner) bool { return d.wrote(o, meta) })
	if len(own) == 0 {
		return
	}
	finding.Owner = d.Title()
	stamp := owners.Stamp(meta.Annotations)
	for _, o := range owners {
		write := Write{Manager: o.Manager, Time: o.Time, User: stamp.UserOf(o), Paths: pathsOf(o, own)}
		switch {
		case len(write.Paths) == 0:
		case ownership.IsTool(o.Manager, options.Tools) && !d.cameBefore(o, own, meta):
			finding.Edits = withWrite(finding.Edits, write)
		default:
			finding.Others = withWrite(finding.Others, write)
		}
	}
}

// isCopy recognises the one kind that gets its marks from another object, and has no ownerReference to say so.
func isCopy(target Target, meta *metav1.ObjectMeta) bool {
	return target.Kind == "Endpoints" && hasManager(meta, "kube-controller-manager")
}

// isAlone reports whether all managedFields entries, apart from those of the status, are plainly the deployer's.
func (d *Deployer) isAlone(meta *metav1.ObjectMeta) bool {
	alone := false
	for _, entry := range meta.ManagedFields {
		if entry.Subresource == "status" {
			continue
		}
		if entry.Subresource != "" || !slices.Contains(d.managers, entry.Manager) {
			return false
		}
		alone = true
	}
	return alone
}

func pathsOf(o ownership.Owner, own ownership.Owners) (paths []string) {
	deployed := own.Fields()
	for _, path := range field.Paths(o.Fields.Leaves()) {
		if ownership.IsLeftAlone(path) || isAdoptionMark(path) || field.Touches(deployed, path) || field.IsKey(path) {
			continue
		}
		paths = append(paths, wholeItem(path, deployed).String())
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

// wholeItem returns the list item that path is in, if the deployer has nothing of that. It was then added as one.
func wholeItem(path field.Path, deployed *fieldpath.Set) field.Path {
	for i, step := range path {
		if step.FieldName == nil && !field.Touches(deployed, path[:i+1]) {
			return path[:i+1]
		}
	}
	return path
}

// withWrite merges a manager's entries, of which it has one for each operation, version and subresource.
func withWrite(writes []Write, write Write) []Write {
	at := slices.IndexFunc(writes, func(known Write) bool { return known.Manager == write.Manager })
	if at < 0 {
		return append(writes, write)
	}
	writes[at].Paths = slices.Compact(slices.Sorted(slices.Values(slices.Concat(writes[at].Paths, write.Paths))))
	if write.Time.After(writes[at].Time) {
		writes[at].Time = write.Time
	}
	if write.User != writes[at].User {
		writes[at].User = ""
	}
	return writes
}

// makersOf returns the tools that wrote an object, if one of them made it.
func makersOf(meta *metav1.ObjectMeta, tools []string) (writes []Write) {
	madeByTool := false
	for _, entry := range meta.ManagedFields {
		if entry.Subresource != "" || entry.Time == nil || !ownership.IsTool(entry.Manager, tools) {
			continue
		}
		writes = withWrite(writes, Write{Manager: entry.Manager, Time: entry.Time.Time})
		makes := entry.Manager == "kubectl-client-side-apply" || entry.Operation == metav1.ManagedFieldsOperationApply
		madeByTool = madeByTool || makes || entry.Time.Equal(&meta.CreationTimestamp) || len(meta.ManagedFields) == 1
	}
	if !madeByTool {
		return nil
	}
	return writes
}
