package proposal

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/apply"
	"github.com/trueup-gitops/trueup/internal/field"
	"github.com/trueup-gitops/trueup/internal/object"
)

// This file tells how an object is before the merge, and how it will be after.

// before is a gotk.Reader of the cluster as it is.
func (p *preview) before(ctx context.Context, id object.ID) (*unstructured.Unstructured, bool, error) {
	u, err := p.live.get(ctx, id, "")
	return u, p.isSensitive(id), err
}

// after is a gotk.Reader of the cluster as it would be. It has the new objects that Flux does not get to create, too.
func (p *preview) after(ctx context.Context, id object.ID) (*unstructured.Unstructured, bool, error) {
	o := p.defined[id]
	if o != nil && (o.Changes() || ((o.Live == nil || o.lost) && (o.Plan != nil || o.isRefused()))) {
		return o.after(), p.isSensitive(id), nil
	}
	return p.before(ctx, id)
}

func (p *preview) isSensitive(id object.ID) bool {
	return id.GroupKind() == object.Secret || (p.defined[id] != nil && p.defined[id].Will.Sensitive)
}

// changes reports whether the merge changes more of an object than its metadata.
func (p *preview) changes(ctx context.Context, id object.ID) bool {
	if p.defined[id] == nil {
		return false
	}
	before, _, _ := p.before(ctx, id) // What cannot be read fails in its own set.
	after, _, _ := p.after(ctx, id)
	if before == nil || after == nil {
		return before != after
	}
	return !field.Equal(before.Object["spec"], after.Object["spec"]) || !field.Equal(before.Object["data"], after.Object["data"])
}

// after returns the object as the plan leaves it.
func (o *Object) after() *unstructured.Unstructured {
	switch {
	case o.Deleted():
		return nil
	case o.Live == nil:
		return o.Manifest.Object()
	case o.Plan == nil || o.Action() == apply.Recreate:
		written := o.Manifest.Object()
		written.Object["status"] = o.Live.Object["status"]
		return written
	}
	u := o.Live.DeepCopy()
	for _, change := range o.Plan.Changes {
		if change.Op == field.OpRemove {
			field.Remove(u.Object, change.Path)
		} else {
			field.Set(u.Object, change.Path, change.After)
		}
	}
	return u
}

// contentAfter returns what counts of these objects as a set's inputs.
func (p *preview) contentAfter(ctx context.Context, ids ...object.ID) (content []any) {
	for _, id := range ids {
		u, _, err := p.after(ctx, id)
		content = append(content, fmt.Sprint(err), p.defined[id].isRecreated())
		if u != nil {
			content = append(content, u.Object["spec"], u.Object["data"])
		}
	}
	return content
}

// lacksSecret reports whether one of the objects is a Secret that does not exist after the merge.
func (p *preview) lacksSecret(ctx context.Context, ids []object.ID) bool {
	return slices.ContainsFunc(ids, func(id object.ID) bool {
		u, _, _ := p.after(ctx, id)
		return u == nil && id.GroupKind() == object.Secret
	})
}
