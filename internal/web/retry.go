// Package web holds the HTTP behaviour that every download shares.
package web

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"syscall"
	"time"
)

const (
	attempts = 5
	maxDelay = 30 * time.Second
)

// Func is a function as an http.RoundTripper.
type Func func(*http.Request) (*http.Response, error)

// RoundTrip calls f.
func (f Func) RoundTrip(request *http.Request) (*http.Response, error) { return f(request) }

// Transport returns a transport that honours the proxy variables. tlsConfig may be nil.
func Transport(tlsConfig *tls.Config) *http.Transport {
	return &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		DialContext:         (&net.Dialer{Timeout: 30 * time.Second}).DialContext,
		TLSClientConfig:     tlsConfig,
		TLSHandshakeTimeout: 10 * time.Second,
		IdleConnTimeout:     90 * time.Second,
		ForceAttemptHTTP2:   true,
	}
}

// Retrying repeats a request after a 429, a 5xx or a dropped connection, and honours Retry-After.
func Retrying(next http.RoundTripper) http.RoundTripper {
	return Func(func(request *http.Request) (*http.Response, error) {
		delay := 200 * time.Millisecond
		for attempt := 1; ; attempt, delay = attempt+1, 2*delay {
			response, err := next.RoundTrip(request)
			replayable := request.Body == nil || request.GetBody != nil
			if attempt == attempts || !replayable || !worthRepeating(response, err) {
				return response, err
			}
			pause := delay
			if response != nil {
				if seconds, err := strconv.Atoi(response.Header.Get("Retry-After")); err == nil {
					pause = min(max(pause, time.Duration(seconds)*time.Second), maxDelay)
				}
				_ = response.Body.Close()
			}
			select {
			case <-time.After(pause):
			case <-request.Context().Done():
				return nil, request.Context().Err()
			}
			if request = request.Clone(request.Context()); request.GetBody != nil {
				if request.Body, err = request.GetBody(); err != nil {
					return nil, err
				}
			}
		}
	})
}

func worthRepeating(response *http.Response, err error) bool {
	if err != nil {
		return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, syscall.ECONNRESET)
	}
	code := response.StatusCode
	return code == http.StatusTooManyRequests || (code >= http.StatusInternalServerError && code != http.StatusNotImplemented)
}

// IsLoopback reports whether host, which has no port, is this machine.
func IsLoopback(host string) bool {
	return host == "localhost" || strings.HasSuffix(host, ".localhost") || net.ParseIP(host).IsLoopback()
}
