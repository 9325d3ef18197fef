package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"

	"k8s.io/client-go/rest"

	"github.com/trueup-gitops/trueup/e2e/internal/rig"
)

// loseAnswer is a header by which intercept has a write passed on and its answer dropped.
const loseAnswer = "Lose-Answer"

// proxy puts intercept between trueup and the API server. It returns true if it has answered the request itself.
func (w *world) proxy(intercept func(http.ResponseWriter, *http.Request) bool) *httptest.Server {
	w.Helper()
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(w.plane.Admin.CAData)
	upstream := httputil.NewSingleHostReverseProxy(must(url.Parse(w.plane.Admin.Host))(w.T))
	upstream.Transport = &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}, ForceAttemptHTTP2: true}
	upstream.FlushInterval, upstream.ErrorLog = -1, log.New(io.Discard, "", 0)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(out http.ResponseWriter, in *http.Request) {
		switch answered := intercept(out, in); {
		case answered:
		case in.Header.Get(loseAnswer) != "" && isWrite(in):
			upstream.ServeHTTP(httptest.NewRecorder(), in)
			panic(http.ErrAbortHandler)
		default:
			upstream.ServeHTTP(out, in)
		}
	}))
	server.EnableHTTP2, server.Config.ErrorLog = true, upstream.ErrorLog
	server.StartTLS()
	w.Cleanup(func() { server.CloseClientConnections(); server.Close() })
	config := rest.CopyConfig(w.user.Config)
	config.Host, config.CAData = server.URL, []byte(certificateOf(server))
	check(w.T, rig.WriteKubeconfig(w.kubeconfig, config, w.ns))
	return server
}

func isWrite(r *http.Request) bool { return r.Method != http.MethodGet && !r.URL.Query().Has("dryRun") }
