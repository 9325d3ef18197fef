package proposal

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/trueup-gitops/trueup/internal/flux"
	"github.com/trueup-gitops/trueup/sources"
)

func TestFetchFailsForFluxTooOnlyIfTheServerHasNoMatch(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/index.yaml" {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		_, _ = fmt.Fprint(w, `entries: {web: [{version: 1.0.0, urls: [web.tgz]}], tags matches: [{version: 1.0.0, urls: [web.tgz]}]}`)
	}))
	defer server.Close()
	for name, tc := range map[string]struct {
		chart, version string
		want           bool
	}{
		"no such chart":        {"other", "1.x", true},
		"no such version":      {"web", "2.x", true},
		"refused":              {"web", "1.x", false},
		"named like the error": {"tags matches", "1.x", false},
	} {
		f := &folder{dir: t.TempDir()}
		err := f.fetch(t.Context(), origin{Options: sources.Options{URL: server.URL, Chart: tc.chart, SemVer: tc.version, Auth: map[string]string{}}})
		if err == nil || errors.As(err, &fluxFault{}) != tc.want {
			t.Errorf("%s: got %#v; Flux should fail too: %v", name, err, tc.want)
		}
	}
}

func TestBuildThatOnlyFluxCanMake(t *testing.T) {
	const encrypted = "kind: ENC[AES256_GCM,data:x]\nsops:\n  mac: ENC[AES256_GCM,data:x]\n"
	remote := httptest.NewServer(http.NotFoundHandler())
	defer remote.Close()
	for kustomization, want := range map[string]bool{
		"patches: [{path: encrypted.yaml}]":    true,
		"resources: [" + remote.URL + "/base]": true,
		"resources: [missing.yaml]":            false,
		"resources: [missing-SOPS.yaml]":       false,
	} {
		dir, err := filepath.EvalSymlinks(t.TempDir())
		err = errors.Join(err,
			os.WriteFile(filepath.Join(dir, "kustomization.yaml"), []byte(kustomization), 0o600),
			os.WriteFile(filepath.Join(dir, "encrypted.yaml"), []byte(encrypted), 0o600))
		if err != nil {
			t.Fatal(err)
		}
		_, err = (&flux.Kustomization{}).Propose(t.Context(), dir, flux.Inputs{})
		if err == nil || onlyFluxCan(err) != want {
			t.Errorf("%s: got %v; only Flux should be able to build it: %v", kustomization, err, want)
		}
	}
}
