package sources

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/trueup-gitops/trueup/internal/document"
	"github.com/trueup-gitops/trueup/internal/redact"
	"github.com/trueup-gitops/trueup/internal/tree"
	"github.com/trueup-gitops/trueup/internal/web"
)

// credentials is the content of --source-auth at one moment.
type credentials struct {
	username, password, bearerToken string
	identity                        string
	ca, certificate, key            string
	dockerConfig                    string
	knownHosts                      string
	app                             githubApp
	// dir is where they were read. Without one they are exclusive, if they were given at all: the user's own are not tried.
	dir       string
	exclusive bool
}

func (o Options) credentials() (credentials, error) {
	c := credentials{dir: o.AuthDir, exclusive: o.Auth != nil}
	if info, err := os.Stat(c.dir); c.dir != "" && (err != nil || !info.IsDir()) {
		return c, fmt.Errorf("--source-auth %s is not a folder; mount the Secret there", c.dir)
	}
	var caFile string // Flux still reads this older name.
	for name, into := range map[string]*string{
		"caFile": &caFile, "githubAppID": &c.app.id, "githubAppInstallationID": &c.app.installation, "githubAppInstallationOwner": &c.app.owner,
		"githubAppPrivateKey": &c.app.privateKey, "githubAppBaseURL": &c.app.baseURL,
		"username": &c.username, "password": &c.password, "bearerToken": &c.bearerToken, "identity": &c.identity,
		"known_hosts": &c.knownHosts, "ca.crt": &c.ca, "tls.crt": &c.certificate, "tls.key": &c.key, ".dockerconfigjson": &c.dockerConfig,
	} {
		data := []byte(o.Auth[name])
		if c.dir != "" {
			var err error
			if data, err = os.ReadFile(filepath.Join(c.dir, name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return c, fmt.Errorf("--source-auth: %w", err)
			}
		}
		*into = strings.TrimRight(string(document.Decode(data)), "\r\n")
	}
	c.ca = cmp.Or(c.ca, caFile)
	return c, nil
}

// forOtherHost keeps only what says whom to trust.
func (c credentials) forOtherHost() credentials {
	return credentials{ca: c.ca, knownHosts: c.knownHosts, dir: c.dir, exclusive: c.exclusive}
}

// knownHostsFiles returns none for the user's own. The library reads only files.
func (c credentials) knownHostsFiles() (files []string, remove func(), err error) {
	switch {
	case c.knownHosts == "":
		return nil, func() {}, nil
	case c.dir != "":
		return []string{filepath.Join(c.dir, "known_hosts")}, func() {}, nil
	}
	dir, remove, err := tree.Scratch("")
	if err != nil {
		return nil, nil, err
	}
	file := filepath.Join(dir, "known_hosts")
	if err := os.WriteFile(file, []byte(c.knownHosts+"\n"), 0o600); err != nil {
		remove()
		return nil, nil, err
	}
	return []string{file}, remove, nil
}

// explain returns err, about the source at location, without any credential that a server may have echoed.
func (c credentials) explain(location string, err error) error {
	if err == nil {
		return nil
	}
	var secrets redact.Secrets
	for _, secret := range []string{c.password, c.bearerToken} {
		secrets.Add(secret)
	}
	if c.username != "" || c.password != "" {
		secrets.Add(c.username + ":" + c.password)
	}
	if c.password == "" {
		secrets.Add(c.username) // Alone, it is a token.
	}
	var untrusted *tls.CertificateVerificationError
	if errors.As(err, &untrusted) {
		err = fmt.Errorf("%w; put the server's CA in ca.crt of --source-auth", err)
	}
	message := strings.Join(strings.Fields(secrets.Text(redact.URLs(err.Error()))), " ")
	message = fmt.Sprintf("source %s: %.600s", redact.URLs(location), message)
	if errors.As(err, new(web.NoMatch)) {
		return web.NoMatch(message)
	}
	return errors.New(message)
}

// withURL takes the user and password from a URL, unless --source-auth has its own.
func (c credentials) withURL(user *url.Userinfo) credentials {
	if user != nil && c.password == "" && c.bearerToken == "" {
		c.username = user.Username()
		c.password, _ = user.Password()
	} else if user != nil && c.username == "" {
		c.username = user.Username()
	}
	return c
}

// transport returns a transport that shows the client certificate to host alone, and a function that closes it.
func (c credentials) transport(host string) (http.RoundTripper, func(), error) {
	trusting := &tls.Config{MinVersion: tls.VersionTLS12}
	if c.ca != "" {
		roots, err := x509.SystemCertPool()
		if err != nil {
			roots = x509.NewCertPool()
		}
		if !roots.AppendCertsFromPEM([]byte(c.ca)) {
			return nil, nil, errors.New("ca.crt of --source-auth holds no PEM certificate")
		}
		trusting.RootCAs = roots
	}
	identified := trusting.Clone()
	if c.certificate != "" || c.key != "" {
		pair, err := tls.X509KeyPair([]byte(c.certificate), []byte(c.key))
		if err != nil {
			return nil, nil, fmt.Errorf("tls.crt and tls.key of --source-auth: %w", err)
		}
		identified.Certificates = []tls.Certificate{pair}
	}
	home, elsewhere := web.Transport(identified), web.Transport(trusting)
	roundTripper := web.Func(func(request *http.Request) (*http.Response, error) {
		if strings.EqualFold(request.URL.Host, host) {
			return home.RoundTrip(request)
		}
		return elsewhere.RoundTrip(request)
	})
	return web.Retrying(roundTripper), func() { home.CloseIdleConnections(); elsewhere.CloseIdleConnections() }, nil
}
