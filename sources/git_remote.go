package sources

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/go-git/go-git/v5/plumbing/protocol/packp"
	"github.com/go-git/go-git/v5/plumbing/protocol/packp/capability"
	"github.com/go-git/go-git/v5/plumbing/transport"
	githttp "github.com/go-git/go-git/v5/plumbing/transport/http"
	gitssh "github.com/go-git/go-git/v5/plumbing/transport/ssh"
	"github.com/kevinburke/ssh_config"
	sshagent "github.com/xanzy/ssh-agent"

	"github.com/trueup-gitops/trueup/internal/redact"
	"github.com/trueup-gitops/trueup/internal/web"
)

// gitAddress is a repository's URL, with any HTTP credentials taken out.
type gitAddress struct {
	endpoint transport.Endpoint
	user     *url.Userinfo
}

func parseGitAddress(text string) (gitAddress, error) {
	scheme, _, hasScheme := strings.Cut(text, "://")
	if hasScheme && !slices.Contains([]string{"https", "http", "ssh", "file"}, scheme) {
		return gitAddress{}, fmt.Errorf("has the scheme %.20q; use https://, http://, ssh://, file:// or oci://", scheme)
	}
	endpoint, err := transport.NewEndpoint(text)
	// An @ in the path means that a slash in a password has been taken for the end of the host.
	if err != nil || (endpoint.Host == "" && endpoint.Protocol != "file") ||
		(strings.HasPrefix(scheme, "http") && strings.Contains(text, "@") && endpoint.User == "" && endpoint.Port != 0) {
		return gitAddress{}, fmt.Errorf("%s is not a valid URL; percent-encode special characters in a password", redact.URLs(text))
	}
	address := gitAddress{endpoint: *endpoint}
	if trimmed := strings.TrimRight(endpoint.Path, "/"); trimmed != "" {
		address.endpoint.Path = trimmed
	}
	if address.isHTTP() && (endpoint.User != "" || endpoint.Password != "") {
		address.user = url.UserPassword(endpoint.User, endpoint.Password)
		address.endpoint.User, address.endpoint.Password = "", ""
	}
	return address, nil
}

func (a gitAddress) isHTTP() bool { return strings.HasPrefix(a.endpoint.Protocol, "http") }

var defaultPorts = map[string]int{"https": 443, "http": 80, "ssh": 22}

func (a gitAddress) hostPort() string {
	return net.JoinHostPort(strings.ToLower(strings.Trim(a.endpoint.Host, "[]")), strconv.Itoa(cmp.Or(a.endpoint.Port, defaultPorts[a.endpoint.Protocol])))
}

func (a gitAddress) sameServer(b gitAddress) bool {
	return a.endpoint.Protocol == b.endpoint.Protocol && a.hostPort() == b.hostPort()
}

// withoutAlias returns the server that the user's SSH configuration means by a host. Its key is on record under that name.
func (a gitAddress) withoutAlias() gitAddress {
	if a.endpoint.Protocol != "ssh" {
		return a
	}
	home, _ := os.UserHomeDir()
	content, _ := os.ReadFile(filepath.Join(home, ".ssh", "config"))
	config, err := ssh_config.DecodeBytes(content)
	if err != nil {
		return a
	}
	alias := a.endpoint.Host
	setting := func(key string) string {
		value, _ := config.Get(alias, key)
		return value
	}
	a.endpoint.Host = cmp.Or(strings.ReplaceAll(setting("HostName"), "%h", alias), alias)
	a.endpoint.User = cmp.Or(a.endpoint.User, setting("User"))
	if port, err := strconv.Atoi(setting("Port")); err == nil && (a.endpoint.Port == 0 || a.endpoint.Port == defaultPorts["ssh"]) {
		a.endpoint.Port = port
	}
	return a
}

func init() {
	// Azure DevOps demands multi_ack, which go-git strips unless told not to. Without a clone nothing is negotiated anyway.
	transport.UnsupportedCapabilities = []capability.Capability{capability.ThinPack}
}

// gitRemote is an open conversation with a server, which has listed its refs.
type gitRemote struct {
	session transport.UploadPackSession
	refs    *packp.AdvRefs
	close   func()
}

func dialGit(ctx context.Context, address gitAddress, auth credentials) (*gitRemote, error) {
	address = address.withoutAlias()
	client, method, release, err := gitClient(address, auth)
	if address.endpoint.Protocol == "file" { // The HTTP client needs some URL.
		address.endpoint = transport.Endpoint{Protocol: "http", Host: "localhost", Path: "/"}
	}
	if err != nil {
		return nil, err
	}
	type outcome struct {
		remote *gitRemote
		err    error
	}
	// go-git's SSH handshake and ref listing take no context.
	done := make(chan outcome)
	go func() {
		remote := &gitRemote{close: release}
		session, err := client.NewUploadPackSession(&address.endpoint, method)
		if err == nil {
			stop := context.AfterFunc(ctx, func() { _ = session.Close() })
			remote.session, remote.close = session, func() {
				if stop() {
					_ = session.Close()
				}
				release()
			}
			remote.refs, err = session.AdvertisedReferencesContext(ctx)
		}
		if err != nil {
			remote.close()
		}
		select {
		case done <- outcome{remote, err}:
		case <-ctx.Done():
			remote.close()
		}
	}()
	select {
	case result := <-done:
		return result.remote, adviseGit(result.err)
	case <-ctx.Done():
		return nil, fmt.Errorf("the server did not answer: %w", ctx.Err())
	}
}

func adviseGit(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, transport.ErrAuthenticationRequired), errors.Is(err, transport.ErrAuthorizationFailed):
		return errors.New("authentication failed; check the URL and the credentials in --source-auth")
	case errors.Is(err, transport.ErrRepositoryNotFound):
		return errors.New("repository not found; check the URL, and the credentials in --source-auth if it is private; a Helm repository needs --chart")
	case errors.Is(err, transport.ErrEmptyRemoteRepository):
		return errors.New("the repository has no commits; push one, or check the URL")
	case strings.Contains(err.Error(), "knownhosts: key"):
		return fmt.Errorf("the host key is not the one in known_hosts (%w); check it, then add it to known_hosts of --source-auth", err)
	case strings.Contains(err.Error(), "unable to authenticate"):
		return errors.New("authentication failed; the server accepts neither the identity in --source-auth nor a key of the SSH agent")
	}
	return err
}

func gitClient(address gitAddress, auth credentials) (client transport.Transport, method transport.AuthMethod, release func(), err error) {
	switch {
	case address.isHTTP():
		home, err := url.Parse(address.endpoint.String())
		if err != nil {
			return nil, nil, nil, err
		}
		next, release, err := auth.transport(home.Host)
		return githttp.NewClient(&http.Client{Transport: authorizing(home, auth, next)}), nil, release, err
	case address.endpoint.Protocol == "ssh":
		method, release, err = sshMethod(address, auth)
		return gitssh.DefaultClient, method, release, err
	}
	return githttp.NewClient(&http.Client{Transport: localServer{address.endpoint.Path}}), nil, func() {}, nil
}

// authorizing adds the credentials to each request for home, and so to none that a redirect sends elsewhere.
func authorizing(home *url.URL, auth credentials, next http.RoundTripper) http.RoundTripper {
	return web.Func(func(request *http.Request) (*http.Response, error) {
		if strings.EqualFold(request.URL.Host, home.Host) && (request.URL.Scheme == home.Scheme || request.URL.Scheme == "https") {
			request = request.Clone(request.Context())
			if auth.bearerToken != "" {
				request.Header.Set("Authorization", "Bearer "+auth.bearerToken)
			} else if auth.username != "" || auth.password != "" {
				request.SetBasicAuth(cmp.Or(auth.username, "git"), auth.password)
			}
		}
		return next.RoundTrip(request)
	})
}

func sshMethod(address gitAddress, auth credentials) (method transport.AuthMethod, release func(), err error) {
	files, remove, err := auth.knownHostsFiles()
	if err != nil {
		return nil, nil, err
	}
	defer remove()
	known, err := gitssh.NewKnownHostsDb(files...)
	if err != nil {
		return nil, nil, fmt.Errorf("host keys are always checked, so put the server's in known_hosts of --source-auth: %w", err)
	}
	hosts := gitssh.HostKeyCallbackHelper{HostKeyCallback: known.HostKeyCallback(), HostKeyAlgorithms: known.HostKeyAlgorithms(address.hostPort())}
	user := cmp.Or(address.endpoint.User, auth.username, "git")
	if auth.identity != "" {
		keys, err := gitssh.NewPublicKeys(user, []byte(auth.identity+"\n"), auth.password)
		if err != nil {
			return nil, nil, errors.New("identity of --source-auth is not an SSH private key, or password is not its passphrase")
		}
		keys.HostKeyCallbackHelper = hosts
		return keys, func() {}, nil
	}
	if auth.exclusive {
		return nil, nil, errors.New("no SSH key; put one in identity of --source-auth")
	}
	agent, connection, err := sshagent.New()
	if err != nil {
		return nil, nil, errors.New("no SSH key; put one in identity of --source-auth, or run an SSH agent")
	}
	return &gitssh.PublicKeysCallback{User: user, Callback: agent.Signers, HostKeyCallbackHelper: hosts}, func() {
		if connection != nil { // Pageant has none.
			_ = connection.Close()
		}
	}, nil
}
