package config

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/trueup-gitops/trueup/internal/redact"
	"github.com/trueup-gitops/trueup/sources"
)

// hosts says which credentials go to which host.
type hosts struct {
	// source is that of --source, whose credentials go to any repository on the same server.
	source sources.Options
	dirs   map[string]string
}

func readHostAuth(assignments []string, source sources.Options) (hosts, error) {
	h := hosts{source: source, dirs: map[string]string{}}
	for _, assignment := range assignments {
		host, dir, _ := strings.Cut(assignment, "=")
		if info, err := os.Stat(dir); host == "" || strings.ContainsAny(host, "/@") || err != nil || !info.IsDir() {
			return h, fmt.Errorf("--host-auth %q must be a host and a folder that exists, such as registry.example.com=/etc/auth", redact.URLs(assignment))
		}
		h.dirs[strings.ToLower(host)] = dir
	}
	return h, nil
}

// authFor returns the folder with the credentials for an address, or "". None go over plain HTTP, unless --source does,
// or the host is this machine.
func (h hosts) authFor(address string) string {
	server, own := serverOf(address), serverOf(h.source.URL)
	isPlain := server.Scheme == "http" && own.Scheme != "http" && !isLoopback(server.Hostname())
	switch dir := h.dirs[strings.ToLower(server.Host)]; {
	case server.Host == "" || isPlain:
		return ""
	case dir == "" && strings.EqualFold(server.Host, own.Host) && (server.Scheme != "http" || own.Scheme == "http"):
		return h.source.AuthDir
	default:
		return dir
	}
}

func isLoopback(host string) bool { return host == "localhost" || net.ParseIP(host).IsLoopback() }

// serverOf returns a URL without a host for a folder.
func serverOf(address string) *url.URL {
	if !strings.Contains(address, "://") {
		address = scpUser.ReplaceAllString(address, "ssh://$1/")
	}
	if parsed, err := url.Parse(address); err == nil {
		return parsed
	}
	return &url.URL{}
}

// dependencies returns how the dependencies of a chart in the source are fetched.
func dependencies(verified bool, source sources.Options, h hosts) func(repository, name, version string) (sources.Source, error) {
	return func(repository, name, version string) (sources.Source, error) {
		if verified {
			return nil, errors.New("it is not in charts/, so --verify-key does not cover it; run helm dependency build, and commit or package the result")
		}
		return sources.New(sources.Options{
			URL: repository, Chart: name, SemVer: version, AuthDir: h.authFor(repository),
			InsecureRegistry: source.InsecureRegistry, MaxSize: source.MaxSize, CacheDir: source.CacheDir,
		})
	}
}

func (f *flags) openSource() (err error) {
	o := &f.Reconcile
	if userCache, err := os.UserCacheDir(); err == nil && f.source.CacheDir == "" {
		f.source.CacheDir = filepath.Join(userCache, "trueup")
	}
	o.ScratchDir = f.source.CacheDir
	if f.guards() && !f.foresees() {
		o.Name = cmp.Or(o.Name, guardName(o))
		return nil
	}
	o.Name = cmp.Or(o.Name, defaultName(f.source.URL, path.Join(f.source.Chart, o.Path, o.Sets.File)))
	if f.hosts, err = readHostAuth(f.hostAuth, f.source); err != nil {
		return err
	}
	f.source.AuthDir = cmp.Or(f.source.AuthDir, f.hosts.authFor(f.source.URL))
	o.Chart.Dependency = dependencies(len(f.source.VerifyKeys) > 0, f.source, f.hosts)
	o.Source, err = sources.New(f.source)
	return err
}
