package cluster

import (
	"context"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/trueup-gitops/trueup/internal/object"
)

// User returns whom the server takes the client for, or "" if it does not say.
func (c *Client) User(ctx context.Context) string {
	kind := schema.GroupVersionKind{Group: "authentication.k8s.io", Version: "v1", Kind: "SelfSubjectReview"}
	review := map[string]string{"apiVersion": kind.GroupVersion().String(), "kind": kind.Kind}
	answer, err := c.Create(ctx, Ref{Resource: Resource{GVK: kind, Plural: "selfsubjectreviews"}}, review, Write{Manager: "trueup", DryRun: true})
	if err != nil {
		return ""
	}
	return object.StringAt(answer, "status", "userInfo", "username")
}
