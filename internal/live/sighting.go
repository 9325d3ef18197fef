// Package live summarises an object in the cluster, keeping only what tells whether it needs a look. It does no I/O.
package live

import (
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"

	"github.com/trueup-gitops/trueup/internal/field"
	"github.com/trueup-gitops/trueup/internal/health"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/ownership"
)

// View is what sets must agree on to share watches.
type View struct {
	// Selector matches the objects, and Manager is the one that applies them.
	Selector, Manager string
	// Mark, if set, is an annotation whose owner stands in for Manager, as that differs from object to object.
	Mark string
}

// Sighting is an object at one moment. It is immutable.
type Sighting struct {
	// Meta has only the steering keys.
	object.Meta
	UID             types.UID
	ResourceVersion string
	// State is a digest of the content and of who owns what. Status does not count.
	State string
	// Content is a digest of the content alone, without the annotations of a pause and a hold.
	Content  string
	Deleting bool
	Health   health.Health
	Others   []ownership.Other
	// PauseSetAt and PauseSetBy are when and by which manager the pause annotation was written, if the server knows.
	PauseSetAt time.Time
	PauseSetBy string
	Stamp      ownership.Stamp
	// own has the annotations that trueup alone set, to pause the object or to hold its owner back.
	own []string
}

// Sight is SightWith for a caller that has no use for the set's health rules.
func Sight(u *unstructured.Unstructured, view View) *Sighting { return SightWith(nil, u, view) }

// SightWith summarises u, which may be nil.
func SightWith(judge *health.Judge, u *unstructured.Unstructured, view View) *Sighting {
	if u == nil {
		return nil
	}
	self := view.Manager
	entries, foreign := ownershipDigests(u, self)
	content := object.Encode(field.Content(u.Object))
	s := &Sighting{
		Meta:            object.MetaOf(u).Steering(),
		UID:             u.GetUID(),
		ResourceVersion: u.GetResourceVersion(),
		State:           object.DigestOfList(content, object.JSON(entries)),
		Deleting:        u.GetDeletionTimestamp() != nil,
		Health:          judge.Of(u),
	}
	s.Content = contentDigest(u, s.Meta, content)
	if !foreign && s.Annotations[object.EditedByKey] == "" {
		return s
	}
	owners, _ := ownership.Of(u) // The planner reports managedFields that cannot be read.
	if markers := owners.At(field.Annotation(view.Mark)); view.Mark != "" && len(markers) > 0 {
		self = markers.Latest().Manager
	}
	s.Others = owners.Others(self)
	s.Stamp = owners.Stamp(s.Annotations)
	if author, ok := owners.Author(field.Annotation(object.PauseKey), self); ok {
		s.PauseSetAt = author.Time
		s.PauseSetBy = author.Manager
	}
	// kubectl rollout undo brings a hold back under its own name, and trueup's mark with it.
	marker, _ := owners.Author(field.Annotation(object.HeldSinceKey), self)
	for key := range s.Annotations {
		authors := owners.At(field.Annotation(key))
		if len(authors) == 1 && (authors[0].Manager == object.PauseManager || authors[0].Manager == marker.Manager) {
			s.own = append(s.own, key)
		}
	}
	return s
}

func contentDigest(u *unstructured.Unstructured, steering object.Meta, content []byte) string {
	isTransient := func(key string) bool { _, has := steering.Annotations[key]; return has }
	if !slices.ContainsFunc(object.PauseKeys, isTransient) {
		return object.DigestOfList(content)
	}
	bare := &unstructured.Unstructured{Object: field.Content(u.Object)}
	annotations := u.GetAnnotations()
	maps.DeleteFunc(annotations, func(key, _ string) bool {
		return slices.Contains(object.PauseKeys, key) || key == object.EditedByKey || key == object.EditedAfterKey
	})
	if len(annotations) == 0 {
		annotations = nil
	}
	bare.SetAnnotations(annotations)
	return object.DigestOfList(object.Encode(bare.Object))
}

// Owns reports whether trueup alone set the annotation. s may be nil.
func (s *Sighting) Owns(key string) bool { return s != nil && slices.Contains(s.own, key) }

// WithoutOwn returns the labels and annotations, without this annotation if trueup alone set it.
func (s *Sighting) WithoutOwn(key string) object.Meta {
	if !s.Owns(key) {
		return s.Meta
	}
	others := maps.Clone(s.Annotations)
	delete(others, key)
	return object.Meta{Labels: s.Labels, Annotations: others}
}

// ownershipDigests digests each managedFields entry without its time, and tells whether any is not self's.
func ownershipDigests(u *unstructured.Unstructured, self string) (digests []string, foreign bool) {
	for _, entry := range ownership.RawEntries(u) {
		fields, _ := entry["fieldsV1"].(map[string]any)
		if _, ok := fields["f:status"]; ok {
			fields = maps.Clone(fields)
			delete(fields, "f:status")
		}
		if entry["subresource"] == "status" || len(fields) == 0 {
			continue
		}
		parts := object.Encode([]any{entry["manager"], entry["operation"], entry["subresource"], fields})
		digests = append(digests, object.DigestOfJSON(parts))
		foreign = foreign || entry["manager"] != self || entry["operation"] != "Apply"
	}
	slices.Sort(digests)
	return digests, foreign
}

// Before reports whether s is older than resourceVersion. That holds only within one of a Watcher's epochs.
func (s *Sighting) Before(resourceVersion string) bool {
	order, err := resourceversion.CompareResourceVersion(s.ResourceVersion, resourceVersion)
	return err == nil && order < 0
}
