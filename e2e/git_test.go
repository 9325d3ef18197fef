package e2e

import (
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"k8s.io/client-go/util/cert"

	"github.com/trueup-gitops/trueup/e2e/internal/rig"
	"github.com/trueup-gitops/trueup/reconcile"
)

// gitServer is a repository, named shop, behind git http-backend.
type gitServer struct {
	*rig.Repository
	w       *world
	handler http.Handler
	url     string
	down    atomic.Bool
	// downloads counts packs, and sent their bytes.
	downloads, sent atomic.Int64
}

type countingWriter struct {
	http.ResponseWriter
	count *atomic.Int64
}

func (c countingWriter) Write(data []byte) (int, error) {
	c.count.Add(int64(len(data)))
	return c.ResponseWriter.Write(data)
}

// git starts a server, and makes it the world's source.
func (w *world) git() *gitServer {
	w.Helper()
	root := w.TempDir()
	g := &gitServer{w: w, Repository: must(rig.NewRepository(filepath.Join(root, "shop")))(w.T)}
	backend := must(rig.GitHandler(root))(w.T)
	g.handler = http.HandlerFunc(func(out http.ResponseWriter, in *http.Request) {
		if g.down.Load() {
			http.NotFound(out, in)
			return
		}
		if in.Method == http.MethodPost {
			g.downloads.Add(1)
		}
		backend.ServeHTTP(countingWriter{out, &g.sent}, in)
	})
	g.url = w.serve(g.handler).URL + "/shop"
	w.flags = append(w.flags, "--source", g.url)
	return g
}

func (w *world) serve(handler http.Handler) *httptest.Server {
	server := httptest.NewServer(handler)
	w.Cleanup(server.Close)
	return server
}

func (w *world) serveTLS(handler http.Handler, config *tls.Config) *httptest.Server {
	server := httptest.NewUnstartedServer(handler)
	server.TLS, server.Config.ErrorLog = config, log.New(io.Discard, "", 0)
	server.StartTLS()
	w.Cleanup(server.Close)
	return server
}

func (g *gitServer) commit(content files, flags ...string) string {
	g.w.Helper()
	expanded := files{}
	for name, text := range content {
		expanded[name] = g.w.expand(text)
	}
	return must(g.Commit(expanded, flags...))(g.w.T)
}

func (g *gitServer) manifests(documents ...string) string {
	g.w.Helper()
	return g.commit(files{"app.yaml": strings.Join(documents, "\n---\n")})
}

func (g *gitServer) version(version string, flags ...string) string {
	g.w.Helper()
	return g.commit(files{"app.yaml": configMap("c", "version: '"+version+"'")}, flags...)
}

func (g *gitServer) run(args ...string) string {
	g.w.Helper()
	return must(g.Git(args...))(g.w.T)
}

// deploys checks that a run applies the version, and reports the revision unless that is "".
func (w *world) deploys(version, revision string, args ...string) *run {
	w.Helper()
	r := w.once(args...).exits(0)
	w.expect("ConfigMap/c", "data version", version)
	if got := r.report().Revision; revision != "" && got != revision {
		w.Fatalf("revision %s, want %s", got, revision)
	}
	return r
}

// auth fills a --source-auth folder, and returns the flag.
func (w *world) auth(content files) string {
	w.Helper()
	for name, text := range content {
		w.file("auth/"+name, text)
	}
	return "--source-auth=" + filepath.Join(w.home, "auth")
}

func TestGitRefs(t *testing.T) {
	w := newWorld(t)
	g := w.git()
	w.refuses(nil, "no commits")
	first := g.version("1")
	g.run("tag", "v1.0.0")
	middle := g.version("middle")
	second := g.version("2")
	g.run("tag", "--annotate", "--message=x", "v1.10.0")
	g.run("branch", "release")
	third := g.version("3")
	for _, tag := range []string{"v2.0.0", "v1.11.0-rc.1", "v1.9.0", "release", "20240101"} {
		g.run("tag", tag)
	}
	g.run("update-ref", "refs/pull/7/head", first)
	g.run("branch", "--move", "trunk")
	w.env = append(w.env, "PATH=") // A network URL needs no git program.

	w.deploys("3", "trunk@sha1:"+third)
	w.deploys("1", "v1.0.0@sha1:"+first, "--ref=v1.0.0")
	w.deploys("2", "v1.10.0@sha1:"+second, "--semver=1.x")
	w.deploys("3", "v2.0.0@sha1:"+third, "--semver=*")
	w.deploys("2", "refs/heads/release@sha1:"+second, "--ref=refs/heads/release")
	w.deploys("1", "refs/pull/7/head@sha1:"+first, "--ref=refs/pull/7/head")
	w.deploys("middle", "sha1:"+middle, "--ref", middle)
	w.deploys("middle", "sha1:"+middle, "--ref", middle[:8])
	w.deploys("2", "sha1:"+second, "--ref", second)
	w.refuses([]string{"--ref=release"}, "both a branch and a tag")
	w.refuses([]string{"--ref=nope"}, "nope", "--ref", "trunk")
	w.refuses([]string{"--ref", strings.Repeat("a", 40)}, "no branch, tag or commit")
	w.refuses([]string{"--semver=9.x"}, "--semver")
	w.refuses([]string{"--source", g.url + "-nope"}, "repository not found")

	g.run("config", "uploadpack.allowAnySHA1InWant", "true")
	w.deploys("middle", "sha1:"+middle, "--ref", middle, "--cache-dir", w.TempDir())
	w.refuses([]string{"--ref", strings.Repeat("b", 40)}, "no branch, tag or commit")

	w.env = nil
	w.deploys("3", "trunk@sha1:"+third, "--source", "file://"+g.Dir)
	rewritten := g.version("rewritten", "--amend")
	g.run("tag", "--force", "v1.0.0")
	g.run("tag", "--delete", "v1.10.0", "v1.9.0")
	w.deploys("rewritten", "trunk@sha1:"+rewritten)
	w.deploys("rewritten", "v1.0.0@sha1:"+rewritten, "--semver=1.x")
}

func TestGitDownloadsOneCommitOnce(t *testing.T) {
	w := newWorld(t)
	g := w.git()
	g.commit(files{"history": noise(1 << 20)})
	g.run("rm", "history")
	g.version("1")
	w.deploys("1", "")
	w.deploys("1", "")
	d := w.daemon()
	d.pass()
	if g.downloads.Load() != 1 || g.sent.Load() > 100<<10 {
		t.Fatalf("%d downloads of %d bytes", g.downloads.Load(), g.sent.Load())
	}
}

func TestGitOverHTTPSWithCredentials(t *testing.T) {
	w := newWorld(t)
	g := w.git()
	g.version("1")
	var accepted atomic.Value
	const password = "pa55-w0rd/@"
	accepted.Store("Basic " + encoded("robot:"+password))
	server := w.serveTLS(http.HandlerFunc(func(out http.ResponseWriter, in *http.Request) {
		if given := in.Header.Get("Authorization"); given != accepted.Load() {
			http.Error(out, "refused "+given, http.StatusUnauthorized)
		} else if len(in.TLS.PeerCertificates) == 0 {
			http.Error(out, "no certificate for "+given, http.StatusBadRequest)
		} else {
			g.handler.ServeHTTP(out, in)
		}
	}), &tls.Config{ClientAuth: tls.RequestClientCert, MinVersion: tls.VersionTLS12})
	w.flags = append(w.flags, "--source", server.URL+"/shop", "--log-level=debug")
	secrets := []string{"pa55", encoded("robot:" + password), "wr0ng"}
	withUser := func(user string) string {
		return "--source=" + strings.Replace(server.URL, "://", "://"+user+"@", 1) + "/shop"
	}

	w.refuses([]string{withUser("robot:wr0ng")}, "ca.crt").neverSays(secrets...)
	w.flags = append(w.flags, w.auth(files{"ca.crt": certificateOf(server)}))
	w.refuses([]string{withUser("robot:wr0ng")}, "authentication failed").neverSays(secrets...)
	w.refuses([]string{withUser("robot:pa55-w0rd%2F%40")}, "400").neverSays(secrets...)
	w.once(withUser("robot:pa55/w0rd")).exits(2).neverSays(secrets...)
	certificate, key, err := cert.GenerateSelfSignedCertKey("client", nil, nil)
	check(t, err)
	w.auth(files{"tls.crt": string(certificate), "tls.key": string(key)})
	w.deploys("1", "", withUser("robot:pa55-w0rd%2F%40")).neverSays(secrets...)

	w.auth(files{"username": "robot\n", "password": password + "\n"})
	d := w.daemon("--interval=200ms")
	accepted.Store("Bearer r0tated-t0ken")
	g.version("2")
	d.awaitLog("authentication failed")
	w.auth(files{"bearerToken": "r0tated-t0ken"})
	w.await("ConfigMap/c", "data version", "2")
	d.neverSays(append(secrets, "r0tated")...)
}

func TestGitCredentialsGoToNoOtherHost(t *testing.T) {
	w := newWorld(t)
	elsewhere, g := w.git(), w.git()
	elsewhere.commit(files{"far.yaml": configMap("far", "")})
	other := w.serve(http.HandlerFunc(func(out http.ResponseWriter, in *http.Request) {
		if in.Header.Get("Authorization") != "" {
			t.Errorf("credentials were sent to %s", in.URL)
		}
		elsewhere.handler.ServeHTTP(out, in)
	}))
	home := w.serve(http.HandlerFunc(func(out http.ResponseWriter, in *http.Request) {
		if _, password, _ := in.BasicAuth(); password != "token" {
			out.WriteHeader(http.StatusUnauthorized)
		} else if rest, moved := strings.CutPrefix(in.URL.RequestURI(), "/moved"); moved {
			http.Redirect(out, in, other.URL+"/shop"+rest, http.StatusFound)
		} else {
			g.handler.ServeHTTP(out, in)
		}
	}))
	sibling := must(rig.NewRepository(filepath.Join(g.Dir, "..", "sibling")))(t)
	must(sibling.Commit(files{"near.yaml": configMap("near", "version: pinned")}))(t)
	g.run("submodule", "add", other.URL+"/shop", "far")
	g.run("-c", "protocol.file.allow=always", "submodule", "add", "../sibling", "deep/near")
	g.version("1")
	must(sibling.Commit(files{"near.yaml": configMap("near", "version: later")}))(t)

	w.flags = append(w.flags, w.auth(files{"password": "token"}), "--source", home.URL+"/shop")
	w.deploys("1", "").did(reconcile.Created, "ConfigMap/far")
	w.expect("ConfigMap/near", "data version", "pinned")
	w.once("--source", home.URL+"/moved", "--max-prune=100%").exits(0).did(reconcile.Deleted, "ConfigMap/near")

	g.run("config", "--file=.gitmodules", "submodule.far.url", elsewhere.Dir)
	g.version("2")
	w.refuses(nil, "submodule far", "leads out of the source")
}

func TestGitThroughAProxy(t *testing.T) {
	w := newWorld(t)
	g := w.git()
	g.version("1")
	proxy := w.serve(&httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		r.Out.URL.Host = strings.TrimSuffix(strings.TrimPrefix(g.url, "http://"), "/shop")
	}})
	w.env = append(w.env, "HTTP_PROXY="+proxy.URL)
	w.deploys("1", "", "--source=http://git.invalid/shop")
}

func TestSourceIgnore(t *testing.T) {
	w := newWorld(t)
	content := files{
		".sourceignore": "/*\r\n!/deploy\r\n", "broken.yaml": "a: [", "deploy/app.yaml": configMap("c", "version: '1'"),
		"deploy/.sourceignore": "*.draft.yaml\n", "deploy/next.draft.yaml": "a: [",
	}
	w.write(content)
	w.deploys("1", "")
	w.git().commit(content)
	w.deploys("1", "")
}

func TestGitLimits(t *testing.T) {
	w := newWorld(t)
	g := w.git()
	g.commit(files{"app.yaml": configMap("c", "version: '1'"), "zeros": strings.Repeat("\x00", 30<<20)})
	w.refuses([]string{"--max-source-size=1Mi"}, "--max-source-size")
	w.deploys("1", "")
	w.refuses([]string{"--max-source-size=1Mi"}, "--max-source-size") // Not from the cache either.

	g.run("rm", "zeros")
	copies := files{}
	for i := range 20 {
		copies[fmt.Sprint("copy", i)] = strings.Repeat("x", 100<<10)
	}
	g.commit(copies)
	w.refuses([]string{"--max-source-size=1Mi"}, "--max-source-size")

	outside := w.file("outside/secret.yaml", configMap("outside", ""))
	for name, target := range map[string]string{"file.yaml": outside, "folder": filepath.Dir(outside), "up": ".."} {
		check(t, os.Symlink(target, filepath.Join(g.Dir, name)))
		g.commit(nil)
		w.refuses(nil, "the link "+name+" leads out of the source")
		g.run("rm", name)
	}
	g.commit(files{"deploy/.keep": ""})
	check(t, os.Symlink("../app.yaml", filepath.Join(g.Dir, "deploy", "linked.yaml")))
	g.commit(nil)
	w.deploys("1", "", "--path=deploy")
}

// flaky answers the first requests with errors that should be retried.
func flaky(next http.Handler) http.Handler {
	var count atomic.Int64
	return http.HandlerFunc(func(out http.ResponseWriter, in *http.Request) {
		switch count.Add(1) {
		case 1, 5:
			out.WriteHeader(http.StatusTooManyRequests)
		case 2, 4:
			out.WriteHeader(http.StatusBadGateway)
		default:
			next.ServeHTTP(out, in)
		}
	})
}

func TestUnreliableServers(t *testing.T) {
	w := newWorld(t)
	g := w.git()
	g.version("1")
	w.deploys("1", "", "--source", w.serve(flaky(g.handler)).URL+"/shop")

	hanging := strings.TrimPrefix(w.serve(http.HandlerFunc(func(_ http.ResponseWriter, in *http.Request) { <-in.Context().Done() })).URL, "http://")
	closed := must(rig.FreeAddress())(t)
	for _, scheme := range []string{"http://", "oci://"} {
		w.refuses([]string{"--source", scheme + hanging + "/shop", "--timeout=2s"}, "--timeout")
		w.refuses([]string{"--source", scheme + closed + "/shop"}, closed, "connection refused")
	}
}

// downloadsIn lists all that a cache folder holds, other than its folder of renderings.
func downloadsIn(t *testing.T, cache string) (names []string) {
	t.Helper()
	for _, entry := range must(os.ReadDir(cache))(t) {
		if entry.Name() != "builds" {
			names = append(names, filepath.Join(cache, entry.Name()))
		}
	}
	return names
}

func TestCache(t *testing.T) {
	w := newWorld(t)
	g := w.git()
	cache := filepath.Join(w.home, "cache")
	w.flags = append(w.flags, "--cache-dir", cache)
	for i := range 6 {
		g.version(fmt.Sprint(i))
		a, b := w.start(binary, append(w.flags, "--once", "--dry-run")...), w.start(binary, append(w.flags, "--once", "--dry-run")...)
		a.exits(1)
		b.exits(1)
	}
	cached := downloadsIn(t, cache)
	if len(cached) == 0 || len(cached) > 3 {
		t.Fatal(cached)
	}
	for _, damage := range []func(string) string{
		func(zip string) string { return strings.Replace(zip, "version: '5'", "version: '9'", 1) },
		func(zip string) string { return strings.ReplaceAll(zip, "app.yaml", "app.yamx") },
		func(zip string) string { return zip[:len(zip)/2] },
	} {
		for _, file := range downloadsIn(t, cache) {
			check(t, os.WriteFile(file, []byte(damage(string(must(os.ReadFile(file))(t)))), 0o600))
		}
		w.deploys("5", "")
	}
	before := g.downloads.Load()
	if w.deploys("5", ""); g.downloads.Load() != before {
		t.Fatal("the cache has not healed")
	}
	if left := must(os.ReadDir(filepath.Join(w.home, "tmp")))(t); len(left) > 0 {
		t.Fatal("temporary files are left: ", left)
	}
}
