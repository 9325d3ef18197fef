package cluster

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"k8s.io/client-go/rest"
)

// slowServer lets a test choose when each discovery is answered, and with which kind.
type slowServer struct {
	t      *testing.T
	client *Client
	asked  chan chan string
}

func newSlowServer(t *testing.T) *slowServer {
	s := &slowServer{t: t, asked: make(chan chan string)}
	server := httptest.NewServer(s)
	t.Cleanup(server.Close)
	var err error
	if s.client, err = New(&rest.Config{Host: server.URL}); err != nil {
		t.Fatal(err)
	}
	return s
}

func (s *slowServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	switch r.URL.Path {
	case "/api":
		_, _ = fmt.Fprint(w, `{"versions": ["v1"]}`)
	case "/apis":
		_, _ = fmt.Fprint(w, `{}`)
	case "/api/v1":
		answer := make(chan string)
		s.asked <- answer
		select {
		case kind := <-answer:
			_, _ = fmt.Fprintf(w, `{"groupVersion": "v1", "resources": [{"name": "things", "kind": %q}]}`, kind)
		case <-r.Context().Done():
		}
	default:
		w.Header().Set("Content-Type", "text/plain")
		http.NotFound(w, r)
	}
}

// discover returns once the server has the request. finish answers it, and waits for Discover to return.
func (s *slowServer) discover() (finish func(kind string)) {
	done := make(chan error, 1)
	go func() { done <- s.client.Discover(s.t.Context()) }()
	answer := <-s.asked
	return func(kind string) {
		answer <- kind
		if err := <-done; err != nil {
			s.t.Fatal(err)
		}
	}
}

func TestCatalogIsThatOfTheLaterDiscovery(t *testing.T) {
	for _, order := range [][]string{{"Earlier", "Later"}, {"Later", "Earlier"}} {
		s := newSlowServer(t)
		finish := map[string]func(string){}
		finish["Earlier"] = s.discover()
		finish["Later"] = s.discover()
		for _, kind := range order {
			finish[kind](kind)
		}
		if served := s.client.Served(); len(served) != 1 || served[0].Kind != "Later" || !s.client.UpToDate() {
			t.Errorf("answered in the order %v: serves %v, up to date: %v", order, served, s.client.UpToDate())
		}
	}
}

func TestOnlyALaterDiscoveryMendsAnOutdatedCatalog(t *testing.T) {
	s := newSlowServer(t)
	s.discover()("Thing")
	finish := s.discover()
	if _, err := s.client.Get(t.Context(), Ref{Resource: Core("Thing", "things"), Name: "a"}); err == nil {
		t.Fatal("a 404 for the address was taken for an absent object")
	}
	finish("Thing")
	if s.client.UpToDate() {
		t.Error("a discovery from before the kind went counts as up to date")
	}
	s.discover()("Other")
	if !s.client.UpToDate() {
		t.Error("a discovery from after the kind went does not count as up to date")
	}
}
