package helm

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/ownership"
)

const recordSelector = "owner=helm"

// The statuses of a version that trueup tells apart. Any other means that Helm is at work.
const (
	deployed     = "deployed"
	failed       = "failed"
	superseded   = "superseded"
	uninstalling = "uninstalling"
	uninstalled  = "uninstalled"
)

// version is one record of a release, as its Secret's metadata describe it.
type version struct {
	number int
	status string
	// stamp changes with the record. A release that is installed anew begins at 1 again.
	stamp string
	// since is when the record was made, and written when it was last changed, which is after Helm wrote the objects.
	since, written time.Time
	// byController is set if helm-controller wrote it.
	byController bool
}

// versions is a release's records, oldest first. It is immutable.
type versions []version

func versionOf(u *unstructured.Unstructured) (place, version, bool) {
	labels := u.GetLabels()
	at := place{u.GetNamespace(), labels["name"]}
	number, err := strconv.Atoi(labels["version"])
	v := version{number: number, status: labels["status"], stamp: string(u.GetUID()) + "/" + u.GetResourceVersion(), since: u.GetCreationTimestamp().Time}
	v.byController = slices.ContainsFunc(u.GetManagedFields(), func(entry metav1.ManagedFieldsEntry) bool { return entry.Manager == Manager })
	v.written = ownership.LastWritten(u)
	return at, v, err == nil && u.GetName() == at.secret(number).Name
}

func (all versions) without(number int) versions {
	return slices.DeleteFunc(slices.Clone(all), func(v version) bool { return v.number == number })
}

func (all versions) with(v version) versions {
	next := append(all.without(v.number), v)
	slices.SortFunc(next, func(a, b version) int { return a.number - b.number })
	return next
}

// newest returns the zero version if there is none.
func (all versions) newest() version {
	if len(all) == 0 {
		return version{}
	}
	return all[len(all)-1]
}

// lastDeployed returns the zero version if there is none. An older record says deployed all through an upgrade,
// and after one that failed.
func (all versions) lastDeployed() version {
	for _, v := range slices.Backward(all) {
		if v.status == deployed {
			return v
		}
	}
	return version{}
}

// listVersions reads, uncached, the records in a namespace or with "" in all. It reads no record's content.
func listVersions(ctx context.Context, client *cluster.Client, namespace, selector string) (map[place]versions, error) {
	found := map[place]versions{}
	query := cluster.Query{Ref: cluster.Ref{Resource: secrets, Namespace: namespace}, Labels: selector, MetadataOnly: true}
	_, err := client.List(ctx, query, func(u *unstructured.Unstructured, _ cluster.Item) {
		if at, v, isRecord := versionOf(u); isRecord {
			found[at] = found[at].with(v)
		}
	})
	if err != nil {
		return nil, fmt.Errorf("cannot list the records of Helm's releases: %w", err)
	}
	return found, nil
}

func (p place) versions(ctx context.Context, client *cluster.Client) (versions, error) {
	found, err := listVersions(ctx, client, p.namespace, recordSelector+",name="+p.name)
	return found[p], err
}

// storage keeps the versions of all releases up to date, by one watch for each namespace or one for all.
type storage struct {
	mu       sync.Mutex
	releases map[place]versions
	// live has the namespaces whose watch is open, with "" for all.
	live map[string]bool
}

func newStorage() *storage { return &storage{releases: map[place]versions{}, live: map[string]bool{}} }

// versions returns what the watch knows, and whether one covers the release.
func (s *storage) versions(at place) (versions, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.releases[at], s.live[""] || s.live[at.namespace]
}

// follow watches until ctx ends. It calls changed for each release that changes, and tried after each attempt to list.
func (s *storage) follow(ctx context.Context, client *cluster.Client, namespace string, changed func(place), tried func(error)) {
	// listed is not nil while a list is read. Only a complete one tells which version is the newest.
	var listed map[place]versions
	client.Follow(ctx, cluster.Query{Ref: cluster.Ref{Resource: secrets, Namespace: namespace}, Labels: recordSelector, MetadataOnly: true}, cluster.Follower{
		Listing: func() { listed = map[place]versions{} },
		Changed: func(u *unstructured.Unstructured, deleted bool) {
			switch at, v, isRecord := versionOf(u); {
			case !isRecord:
			case listed != nil:
				listed[at] = listed[at].with(v)
			default:
				s.note(at, v, deleted)
				changed(at)
			}
		},
		Live: func(err error) {
			for _, at := range s.replace(namespace, listed, err == nil) {
				changed(at)
			}
			listed = nil
			tried(err)
		},
	})
}

func (s *storage) note(at place, v version, deleted bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if deleted {
		s.releases[at] = s.releases[at].without(v.number)
	} else {
		s.releases[at] = s.releases[at].with(v)
	}
	if len(s.releases[at]) == 0 {
		delete(s.releases, at)
	}
}

// replace takes a list, unless that is nil or failed, and returns the releases that it changes.
func (s *storage) replace(namespace string, listed map[place]versions, live bool) (changed []place) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.live[namespace] = live
	if !live || listed == nil {
		return nil
	}
	for at := range s.releases {
		if listed[at] == nil && (namespace == "" || at.namespace == namespace) {
			delete(s.releases, at)
			changed = append(changed, at)
		}
	}
	for at, all := range listed {
		if !slices.Equal(all, s.releases[at]) {
			changed = append(changed, at)
		}
	}
	maps.Copy(s.releases, listed)
	return changed
}

// matches reports whether the release fits one of the patterns, which are namespace/name with globs.
func (p place) matches(patterns []string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool { return object.Glob(pattern, p.String()) })
}
