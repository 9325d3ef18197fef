package gotk

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/trueup-gitops/trueup/internal/cluster"
)

// absent takes the place of a resourceVersion where there is no object.
const absent = "absent"

// versionGuard returns a guard that parses an object to its resourceVersion. serve says which one a GET finds.
func versionGuard(t *testing.T, serve func() string) *Guard[string] {
	discovery := map[string]string{
		"/api":    `{"versions": ["v1"]}`,
		"/apis":   `{}`,
		"/api/v1": `{"groupVersion": "v1", "resources": [{"name": "things", "kind": "Thing", "namespaced": true}]}`,
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if body, found := discovery[r.URL.Path]; found {
			_, _ = fmt.Fprint(w, body)
		} else if version := serve(); version != absent {
			_, _ = fmt.Fprintf(w, `{"metadata": {"resourceVersion": %q}}`, version)
		} else {
			w.WriteHeader(http.StatusNotFound)
			_, _ = fmt.Fprint(w, `{"apiVersion": "v1", "kind": "Status", "status": "Failure", "reason": "NotFound", "code": 404,
				"message": "things \"a\" not found", "details": {"name": "a", "kind": "things"}}`)
		}
	}))
	t.Cleanup(server.Close)
	client, err := cluster.New(&rest.Config{Host: server.URL})
	if err == nil {
		err = client.Discover(t.Context())
	}
	if err != nil {
		t.Fatal(err)
	}
	kind := Kind{GVK: schema.GroupVersionKind{Version: "v1", Kind: "Thing"}}
	parse := func(u *unstructured.Unstructured) (*string, error) { return new(u.GetResourceVersion()), nil }
	return NewGuard(kind, parse, client, "n/a", zap.NewNop())
}

func observe(g *Guard[string], version string) {
	switch version {
	case "":
	case absent:
		g.Observe(nil)
	default:
		g.Observe(&unstructured.Unstructured{Object: map[string]any{"metadata": map[string]any{"resourceVersion": version}}})
	}
}

func TestRefreshKeepsWhatIsNewer(t *testing.T) {
	for name, tc := range map[string]struct {
		// The watch sees before ahead of the GET, and during while the GET is under way.
		before, read, during, want string
		wantErr                    error
	}{
		"no watch":                       {read: "1", want: "1"},
		"changed after the watch ended":  {before: "1", read: "2", want: "2"},
		"restored after the watch ended": {before: "9", read: "2", want: "2"},
		"deleted after the watch ended":  {before: "1", read: absent, want: absent, wantErr: ErrAbsent},
		"changed during the read":        {read: "1", during: "2", want: "2"},
		"restored during the read":       {read: "9", during: "2", want: "2"},
		"created during the read":        {read: absent, during: "2", want: "2"},
		"deleted during the read":        {read: "1", during: absent, want: absent},
		"absent for both":                {read: absent, during: absent, want: absent, wantErr: ErrAbsent},
	} {
		t.Run(name, func(t *testing.T) {
			guards := make(chan *Guard[string], 1)
			g := versionGuard(t, func() string {
				observe(<-guards, tc.during)
				return tc.read
			})
			guards <- g
			observe(g, tc.before)
			if err := g.Refresh(t.Context()); !errors.Is(err, tc.wantErr) {
				t.Errorf("Refresh returned %v, want %v", err, tc.wantErr)
			}
			got := absent
			if latest := g.Latest(); latest != nil {
				got = *latest
			}
			if got != tc.want {
				t.Errorf("the guard has %s, want %s", got, tc.want)
			}
		})
	}
}

func TestRefreshLeavesAWatchedObjectToItsWatch(t *testing.T) {
	g := versionGuard(t, func() string { return "2" })
	observe(g, "1")
	g.Watched(true)
	if err := g.Refresh(t.Context()); err != nil || *g.Latest() != "1" {
		t.Errorf("the guard has %s, and Refresh returned %v", *g.Latest(), err)
	}
}
