// Package cluster is the one way to the API server: raw requests with retries, discovery and schemas.
package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	_ "k8s.io/client-go/plugin/pkg/client/auth/oidc" // A kubeconfig may have auth-provider: oidc.
	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"

	"github.com/trueup-gitops/trueup/internal/apierror"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/redact"
)

// Client talks to one cluster as one user. It is safe for concurrent use.
type Client struct {
	*Kinds
	config  *rest.Config
	http    *http.Client
	rest    *rest.RESTClient
	schemas *schemas
}

// New returns a client. It makes no request.
func New(config *rest.Config) (*Client, error) {
	config = dynamic.ConfigFor(config)
	config.QPS = -1 // The number of requests in flight and the server's 429s set the pace.
	config.ContentType, config.AcceptContentTypes = "application/json", "application/json"
	config.WarningHandlerWithContext = warningCollector{}
	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, fmt.Errorf("cannot use the cluster's credentials: %w", err)
	}
	groups, err := discovery.NewDiscoveryClientForConfigAndClient(config, httpClient)
	if err != nil {
		return nil, err
	}
	c := &Client{Kinds: &Kinds{discovery: groups, host: config.Host}, config: config, schemas: &schemas{}}
	return c.through(newThrottle(httpClient.Transport))
}

func (c *Client) through(roundTripper http.RoundTripper) (*Client, error) {
	derived := *c
	derived.http = &http.Client{Transport: roundTripper}
	var err error
	derived.rest, err = rest.UnversionedRESTClientForConfigAndClient(c.config, derived.http)
	return &derived, err
}

// As returns a client that impersonates user, over the same connections.
func (c *Client) As(user string) (*Client, error) {
	return c.through(transport.NewImpersonatingRoundTripper(transport.ImpersonationConfig{UserName: user}, c.http.Transport))
}

// MayImpersonate reports false only if the server refuses this client to act as user.
func (c *Client) MayImpersonate(ctx context.Context, user string) bool {
	other, err := c.As(user)
	if err == nil {
		_, err = send(ctx, other.rest.Get().AbsPath("version")) // Every user may read that.
	}
	return !apierrors.IsForbidden(err)
}

// Ref addresses one object, or without a name a collection.
type Ref struct {
	Resource
	Namespace, Name string
}

// Ref returns the address of an object in the given version, or in the preferred one if that is "".
func (c *Client) Ref(id object.ID, version string) (Ref, error) {
	resource, err := c.Resource(id.GroupKind().WithVersion(version))
	return Ref{Resource: resource, Namespace: id.Namespace, Name: id.Name}, err
}

func (c *Client) request(verb string, ref Ref) *rest.Request {
	request := c.rest.Verb(verb).AbsPath(groupPath(ref.GVK.GroupVersion())).Resource(ref.Plural)
	if ref.Namespace != "" {
		request = request.Namespace(ref.Namespace)
	}
	if ref.Name != "" {
		request = request.Name(ref.Name)
	}
	return request
}

// Get returns the object, or nil if there is none.
func (c *Client) Get(ctx context.Context, ref Ref) (*unstructured.Unstructured, error) {
	return c.orNil(decode(send(ctx, c.request(http.MethodGet, ref))))
}

// GetMetadata is Get without the object's body.
func (c *Client) GetMetadata(ctx context.Context, ref Ref) (*unstructured.Unstructured, error) {
	return c.orNil(decode(send(ctx, c.request(http.MethodGet, ref).SetHeader("Accept", acceptMetadata))))
}

// Write holds the options of a request that writes.
type Write struct {
	Manager string
	DryRun  bool
}

func (w Write) on(request *rest.Request, body []byte) *rest.Request {
	if w.DryRun {
		request = request.Param("dryRun", metav1.DryRunAll)
	}
	return request.Param("fieldManager", w.Manager).Body(body)
}

// Patch sends patch as JSON. An apply is always forced.
func (c *Client) Patch(ctx context.Context, ref Ref, kind types.PatchType, patch any, w Write) (*unstructured.Unstructured, error) {
	request := c.request(http.MethodPatch, ref).SetHeader("Content-Type", string(kind))
	if kind == types.ApplyPatchType {
		request = request.Param("force", "true")
	}
	return write(ctx, request, patch, w)
}

// PatchMetadata merges metadata into the object, provided that it still has resourceVersion.
func (c *Client) PatchMetadata(
	ctx context.Context, ref Ref, resourceVersion string, metadata map[string]any, manager string,
) (*unstructured.Unstructured, error) {
	if resourceVersion != "" {
		metadata["resourceVersion"] = resourceVersion
	}
	return c.Patch(ctx, ref, types.MergePatchType, map[string]any{"metadata": metadata}, Write{Manager: manager})
}

// Create posts body to the collection that ref is in.
func (c *Client) Create(ctx context.Context, ref Ref, body any, w Write) (*unstructured.Unstructured, error) {
	ref.Name = ""
	return write(ctx, c.request(http.MethodPost, ref).SetHeader("Content-Type", "application/json"), body, w)
}

// Replace puts body in the place of the object.
func (c *Client) Replace(ctx context.Context, ref Ref, body any, w Write) (*unstructured.Unstructured, error) {
	return write(ctx, c.request(http.MethodPut, ref).SetHeader("Content-Type", "application/json"), body, w)
}

// Deletion holds the options of a delete.
type Deletion struct {
	DryRun bool
	// Orphans leaves what the object owns.
	Orphans bool
}

// Delete deletes the object, provided that it is still the very one that was read. One that is gone is no error.
func (c *Client) Delete(ctx context.Context, ref Ref, uid types.UID, resourceVersion string, how Deletion) error {
	options := metav1.DeleteOptions{
		TypeMeta:          metav1.TypeMeta{APIVersion: "v1", Kind: "DeleteOptions"},
		PropagationPolicy: new(metav1.DeletePropagationBackground),
	}
	if uid != "" {
		options.Preconditions = &metav1.Preconditions{UID: &uid}
	}
	if uid != "" && resourceVersion != "" {
		options.Preconditions.ResourceVersion = &resourceVersion
	}
	request := c.request(http.MethodDelete, ref).SetHeader("Content-Type", "application/json")
	if how.Orphans {
		options.PropagationPolicy = new(metav1.DeletePropagationOrphan)
	}
	if how.DryRun {
		// The server reads the body; the parameter is for whoever reads the audit log.
		options.DryRun = []string{metav1.DryRunAll}
		request = request.Param("dryRun", metav1.DryRunAll)
	}
	body, err := json.Marshal(options)
	if err != nil {
		return err
	}
	_, err = send(ctx, request.Body(body))
	return c.unlessAbsent(err)
}

func write(ctx context.Context, request *rest.Request, body any, w Write) (*unstructured.Unstructured, error) {
	data, err := json.Marshal(body)
	if err != nil {
		return nil, err
	}
	return decode(send(ctx, w.on(request, redact.EscapeJSON(data))))
}

// attemptTimeout is a little more than the longest that an admission webhook may take.
const attemptTimeout = 35 * time.Second

func send(ctx context.Context, request *rest.Request) (body []byte, err error) {
	err = retry(ctx, func() error {
		attempt, cancel := context.WithTimeout(ctx, attemptTimeout)
		defer cancel()
		result := request.Do(attempt)
		body, _ = result.Raw()
		return result.Error()
	})
	return body, err
}

func decode(body []byte, err error) (*unstructured.Unstructured, error) {
	if err != nil {
		return nil, err
	}
	return object.Decode(body)
}

func (c *Client) orNil(u *unstructured.Unstructured, err error) (*unstructured.Unstructured, error) {
	return u, c.unlessAbsent(err)
}

// unlessAbsent drops the error that says that the object does not exist. A 404 for its address says no such thing:
// the object may live on in another version.
func (c *Client) unlessAbsent(err error) error {
	if !apierrors.IsNotFound(err) {
		return err
	}
	if apierror.Is(err, apierror.Absent) {
		return nil
	}
	c.catalog.Outdate()
	return errUnserved
}

var errUnserved = errors.New("the cluster no longer serves this kind in this version; see kubectl api-resources")

// Find reads an object in whichever version is served now, and returns its address too. The object is nil if it does
// not exist, or its kind does not.
func (c *Client) Find(ctx context.Context, id object.ID) (*unstructured.Unstructured, Ref, error) {
	for rediscovered := false; ; rediscovered = true {
		ref, err := c.Ref(id, "")
		if errors.Is(err, ErrUnknownKind) {
			return nil, ref, nil
		} else if err != nil {
			return nil, ref, err
		}
		u, err := c.Get(ctx, ref)
		if !errors.Is(err, errUnserved) || rediscovered {
			return u, ref, err
		}
		if err := c.Discover(ctx); err != nil {
			return nil, ref, err
		}
	}
}

// Connection returns what a typed client needs to share this one's connections.
func (c *Client) Connection() (*rest.Config, *http.Client) { return rest.CopyConfig(c.config), c.http }

type warningsKey struct{}

// WithWarnings returns a context under which the server's warnings are passed to collect.
func WithWarnings(ctx context.Context, collect func(string)) context.Context {
	return context.WithValue(ctx, warningsKey{}, collect)
}

// warningCollector replaces client-go's handler, which would log a warning that quotes a Secret.
type warningCollector struct{}

func (warningCollector) HandleWarningHeaderWithContext(ctx context.Context, _ int, _, text string) {
	if collect, ok := ctx.Value(warningsKey{}).(func(string)); ok {
		collect(text)
	}
}
