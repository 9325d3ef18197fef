package sources

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
)

func TestIndexCannotDrawDockersLoginIfAuthIsGiven(t *testing.T) {
	var sawLogin atomic.Bool
	registry := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, in *http.Request) {
		if in.Header.Get("Authorization") != "" {
			sawLogin.Store(true)
		}
		out.Header().Set("WWW-Authenticate", `Basic realm="registry"`)
		out.WriteHeader(http.StatusUnauthorized)
	}))
	defer registry.Close()
	host := strings.TrimPrefix(registry.URL, "http://")
	index := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprintf(out, "entries: {shop: [{version: 1.0.0, urls: ['oci://%s/shop']}]}", host)
	}))
	defer index.Close()
	docker := t.TempDir()
	t.Setenv("DOCKER_CONFIG", docker)
	if err := os.WriteFile(filepath.Join(docker, "config.json"), fmt.Appendf(nil, `{"auths": {%q: {"username": "a", "password": "b"}}}`, host), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, auth := range []map[string]string{{"username": "own", "password": "own"}, {}, nil} {
		source, err := New(Options{URL: index.URL, Chart: "shop", Auth: auth})
		if err != nil {
			t.Fatal(err)
		}
		if _, err := source.Fetch(t.Context(), "", t.TempDir()); err == nil || sawLogin.Load() != (auth == nil) {
			t.Errorf("with Auth %v the registry saw a login: %v; %v", auth, sawLogin.Load(), err)
		}
	}
}
