package telemetry

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/trueup-gitops/trueup/internal/document"
)

const (
	// maxTriggerBody is more than the 25 MB that GitHub may send. It is only hashed.
	maxTriggerBody = 32 << 20
	triggerBurst   = 10
)

// Endpoints is what the HTTP server shows and sets off.
type Endpoints struct {
	Metrics prometheus.Gatherer
	Ready   func() bool
	// Report writes the latest reports, without values.
	Report  func(io.Writer) error
	Trigger func()
	// Page, unless nil, is served at /.
	Page http.Handler
	// SecretFile turns on POST /reconcile. It is read for each request, so that it can be rotated.
	SecretFile string
	Log        *zap.Logger
}

// Serve starts the server, and returns the function that stops it.
func Serve(address string, e Endpoints) (stop func(), err error) {
	if e.SecretFile != "" {
		if _, err := readSecret(e.SecretFile); err != nil {
			return nil, err
		}
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("--listen-addr: %w", err)
	}
	server := &http.Server{
		Handler: e.handler(), ErrorLog: zap.NewStdLog(e.Log), MaxHeaderBytes: 64 << 10,
		ReadHeaderTimeout: 10 * time.Second, ReadTimeout: 30 * time.Second, WriteTimeout: time.Minute, IdleTimeout: 2 * time.Minute,
	}
	e.Log.Info("listening", zap.Stringer("address", listener.Addr()))
	go func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			e.Log.Error("the HTTP server stopped", zap.Error(err))
		}
	}()
	return func() { _ = server.Close() }, nil
}

func (e Endpoints) handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { answer(w, http.StatusOK, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if e.Ready() {
			answer(w, http.StatusOK, "ok")
		} else {
			answer(w, http.StatusServiceUnavailable, "the first pass has not ended, or the watches are not live")
		}
	})
	mux.Handle("GET /metrics", promhttp.HandlerFor(e.Metrics, promhttp.HandlerOpts{}))
	mux.HandleFunc("GET /report", func(w http.ResponseWriter, _ *http.Request) {
		var body bytes.Buffer
		if err := e.Report(&body); err != nil || body.Len() == 0 {
			answer(w, http.StatusServiceUnavailable, "there is no report yet")
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_, _ = body.WriteTo(w) // The client has gone.
	})
	if e.Page != nil {
		mux.Handle("GET /{$}", e.Page)
	}
	if e.SecretFile != "" {
		mux.Handle("POST /reconcile", e.trigger())
	}
	return mux
}

func answer(w http.ResponseWriter, code int, text string) { http.Error(w, text, code) }

func (e Endpoints) trigger() http.HandlerFunc {
	// Separate limits, so that strangers cannot use up the sender's.
	accepted, refused := rate.NewLimiter(1, triggerBurst), rate.NewLimiter(1, triggerBurst)
	return func(w http.ResponseWriter, request *http.Request) {
		secret, err := readSecret(e.SecretFile)
		if err != nil {
			e.Log.Error("cannot authenticate POST /reconcile", zap.Error(err))
			answer(w, http.StatusInternalServerError, "the secret cannot be read")
			return
		}
		signature := hmac.New(sha256.New, secret)
		if _, err := io.Copy(signature, http.MaxBytesReader(w, request.Body, maxTriggerBody)); err != nil {
			answer(w, http.StatusRequestEntityTooLarge, "the body is larger than 32 MiB")
			return
		}
		signed := []byte("sha256=" + hex.EncodeToString(signature.Sum(nil)))
		bearer, isBearer := strings.CutPrefix(request.Header.Get("Authorization"), "Bearer ")
		authentic := (isBearer && hmac.Equal([]byte(bearer), secret)) ||
			hmac.Equal([]byte(request.Header.Get("X-Gitlab-Token")), secret) ||
			hmac.Equal([]byte(request.Header.Get("X-Hub-Signature-256")), signed) ||
			hmac.Equal([]byte(request.Header.Get("X-Hub-Signature")), signed) // That is Bitbucket's.
		switch {
		case authentic && accepted.Allow():
			e.Trigger()
			answer(w, http.StatusAccepted, "a pass will run")
		case !authentic && refused.Allow():
			answer(w, http.StatusUnauthorized, "send X-Hub-Signature-256, X-Hub-Signature, X-Gitlab-Token or a bearer token")
		default:
			w.Header().Set("Retry-After", "1")
			answer(w, http.StatusTooManyRequests, "too many requests")
		}
	}
}

func readSecret(file string) ([]byte, error) {
	data, err := os.ReadFile(file)
	if err != nil {
		return nil, fmt.Errorf("--trigger-secret-file: %w", err)
	}
	text := bytes.TrimSpace(document.Decode(data))
	if len(text) == 0 {
		return nil, fmt.Errorf("--trigger-secret-file %s is empty; put a long random secret in it", file)
	}
	return text, nil
}
