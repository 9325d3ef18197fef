package sources

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"strings"

	"github.com/Masterminds/semver/v3"
	dockerconfig "github.com/docker/cli/cli/config"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/trueup-gitops/trueup/internal/list"
	"github.com/trueup-gitops/trueup/internal/redact"
	"github.com/trueup-gitops/trueup/internal/tree"
	"github.com/trueup-gitops/trueup/internal/web"
)

type ociSource struct {
	options   Options
	reference name.Reference
	user      *url.Userinfo
	versions  *semver.Constraints
	// asFlux is nil unless the source stands in for an OCIRepository.
	asFlux *fluxSelection

	// registry is kept between fetches, so that a poll needs no new ping and token.
	registry *registry
}

// registry is a connection made with one version of the credentials.
type registry struct {
	*remote.Puller
	options []remote.Option
	auth    credentials
	close   func()
}

func newOCI(options Options, versions *semver.Constraints) (*ociSource, error) {
	source := &ociSource{options: options, versions: versions}
	invalid := fmt.Errorf("--source %s is not of the form oci://registry/repository[:tag|@digest]", redact.URLs(options.URL))
	parsed, err := url.Parse(options.URL)
	if err != nil || len(parsed.Path) < 2 {
		return nil, invalid
	}
	var parsing []name.Option
	if options.InsecureRegistry || web.IsLoopback(parsed.Hostname()) {
		parsing = append(parsing, name.Insecure)
	}
	repository := strings.Trim(parsed.Path, "/")
	if source.reference, err = name.ParseReference(parsed.Host+"/"+repository, parsing...); err != nil {
		return nil, invalid
	}
	// A host without a dot would be taken for a user on Docker Hub.
	if !strings.ContainsAny(parsed.Host, ".:") && parsed.Host != "localhost" {
		return nil, fmt.Errorf("%w; give the registry's full name or its port", invalid)
	}
	source.user = parsed.User
	switch {
	case options.Ref != "":
		return nil, errors.New("--ref is for Git; write the tag in the URL, as oci://registry/repository:tag")
	case versions != nil && strings.ContainsAny(repository, ":@"):
		return nil, errors.New("--semver chooses the tag, so leave the tag or digest out of --source")
	}
	_, err = readCosignKeys(options.VerifyKeys)
	return source, err
}

func (o *ociSource) download(ctx context.Context, have string, out *tree.Writer) (revision string, err error) {
	err = o.withRegistry(ctx, func(r *registry) error {
		reference, err := o.choose(ctx, r)
		if err != nil {
			return err
		}
		digest, err := r.resolve(ctx, reference)
		if err != nil {
			return err
		}
		revision = digest.DigestStr()
		if reference.Identifier() != revision {
			revision = reference.Identifier() + "@" + revision
		}
		if revision == have {
			return nil
		}
		return o.pull(ctx, r, digest, out)
	})
	return revision, err
}

func (o *ociSource) downloadRevision(ctx context.Context, revision string, out *tree.Writer) error {
	digest := revision[strings.LastIndex(revision, "@")+1:]
	if _, err := name.NewDigest("registry.invalid/repository@" + digest); err != nil {
		return fmt.Errorf("%q is not an OCI revision", revision)
	}
	return o.withRegistry(ctx, func(r *registry) error { return o.pull(ctx, r, o.reference.Context().Digest(digest), out) })
}

func (o *ociSource) choose(ctx context.Context, r *registry) (name.Reference, error) {
	if o.versions == nil {
		return o.reference, nil
	}
	tags, err := r.List(ctx, o.reference.Context())
	if err != nil {
		return nil, err
	}
	if o.asFlux != nil {
		tags = list.Where(tags, o.asFlux.tags.MatchString)
	}
	// A tag cannot hold the + of build metadata, so Helm and Flux write it as _.
	for i := range tags {
		tags[i] = strings.ReplaceAll(tags[i], "_", "+")
	}
	tag, err := highest(tags, o.versions)
	return o.reference.Context().Tag(strings.ReplaceAll(tag, "+", "_")), err
}

// resolve pins a reference. Everything after it goes by digest, so a tag that moves meanwhile changes nothing.
func (r *registry) resolve(ctx context.Context, reference name.Reference) (name.Digest, error) {
	if digest, pinned := reference.(name.Digest); pinned {
		return digest, nil
	}
	head, err := r.Head(ctx, reference)
	if err == nil {
		return reference.Context().Digest(head.Digest.String()), nil
	}
	if code := statusCode(err); code == http.StatusTooManyRequests || code >= http.StatusInternalServerError {
		return name.Digest{}, err
	}
	// Some registries answer HEAD without a digest, and only GET says what is wrong.
	whole, err := r.Get(ctx, reference)
	if err != nil {
		return name.Digest{}, err
	}
	return reference.Context().Digest(whole.Digest.String()), nil
}

func (o *ociSource) pull(ctx context.Context, r *registry, digest name.Digest, out *tree.Writer) error {
	if err := verifyCosign(ctx, r, o.options.VerifyKeys, digest); err != nil {
		return err
	}
	out.Restart() // An attempt with an expired login may have written some layers.
	return r.unpack(ctx, digest, out, o.asFlux)
}

// withRegistry runs use on a connection with the current credentials.
func (o *ociSource) withRegistry(ctx context.Context, use func(*registry) error) error {
	auth, err := o.options.credentials()
	if err != nil {
		return err
	}
	auth = auth.withURL(o.user)
	if o.registry != nil && o.registry.auth == auth {
		// The login that a credential helper gave may have expired, so a refusal is tried again on a new connection.
		if err = use(o.registry); err == nil || !isDenied(err) {
			return o.explain(err)
		}
	}
	o.disconnect()
	if o.registry, err = o.connect(ctx, auth); err != nil {
		return auth.explain(o.options.URL, err)
	}
	return o.explain(use(o.registry))
}

func (o *ociSource) disconnect() {
	if o.registry != nil {
		o.registry.close()
	}
	o.registry = nil
}

func (o *ociSource) explain(err error) error {
	if err == nil {
		return nil
	}
	defer o.disconnect() // A Puller remembers a failed ping for good.
	switch {
	case isDenied(err):
		err = errors.New("authentication failed; check the URL, and log in with Docker or give --source-auth")
	case statusCode(err) == http.StatusNotFound:
		err = web.NoMatch("not found; check the repository and tag: " + err.Error())
	}
	return o.registry.auth.explain(o.options.URL, err)
}

func statusCode(err error) int {
	var answer *transport.Error
	if errors.As(err, &answer) {
		return answer.StatusCode
	}
	return 0
}

func isDenied(err error) bool {
	return statusCode(err) == http.StatusUnauthorized || statusCode(err) == http.StatusForbidden
}

func (o *ociSource) connect(ctx context.Context, auth credentials) (*registry, error) {
	repository := o.reference.Context()
	login, err := registryLogin(ctx, repository, auth)
	if err != nil {
		return nil, err
	}
	next, release, err := auth.transport(repository.RegistryStr())
	if err != nil {
		return nil, err
	}
	// The library by itself falls back to plain HTTP for every private address.
	guarded := web.Func(func(request *http.Request) (*http.Response, error) {
		if request.URL.Scheme == "http" && !o.options.InsecureRegistry && !web.IsLoopback(request.URL.Hostname()) {
			return nil, errors.New("plain HTTP needs --insecure-registry")
		}
		response, err := next.RoundTrip(request)
		if err == nil {
			relabelNextPage(response, repository.Registry)
		}
		return response, err
	})
	options := []remote.Option{
		remote.WithAuth(login), remote.WithTransport(guarded), remote.WithUserAgent("trueup"),
		remote.WithRetryStatusCodes(), remote.WithRetryPredicate(func(error) bool { return false }), // The transport retries.
	}
	puller, err := remote.NewPuller(options...)
	return &registry{Puller: puller, options: options, auth: auth, close: release}, err
}

// relabelNextPage works around the library, which takes every registry on a private address for an HTTP one and then
// refuses a link to its next page of tags over HTTPS. It still follows the link with the scheme that really works.
func relabelNextPage(response *http.Response, registry name.Registry) {
	target, rest, _ := strings.Cut(strings.TrimPrefix(response.Header.Get("Link"), "<"), ">")
	if next, err := response.Request.URL.Parse(target); target != "" && err == nil && next.Host == registry.RegistryStr() {
		next.Scheme = registry.Scheme()
		response.Header.Set("Link", "<"+next.String()+">"+rest)
	}
}

func registryLogin(ctx context.Context, repository name.Repository, auth credentials) (authn.Authenticator, error) {
	switch {
	case auth.bearerToken != "":
		return &authn.Bearer{Token: auth.bearerToken}, nil
	case auth.password != "" && auth.username == "":
		return nil, errors.New("--source-auth has a password but no username; add the one that the registry wants with a token, or name the file bearerToken")
	case auth.password != "":
		return &authn.Basic{Username: auth.username, Password: auth.password}, nil
	case auth.dockerConfig == "" && auth.exclusive:
		return authn.Anonymous, nil
	case auth.dockerConfig == "":
		return authn.Resolve(ctx, authn.DefaultKeychain, repository)
	}
	config, err := dockerconfig.LoadFromReader(strings.NewReader(auth.dockerConfig))
	if err != nil {
		return nil, errors.New(".dockerconfigjson of --source-auth is not a Docker configuration")
	}
	var best authn.AuthConfig
	longest := 0
	for key, entry := range config.AuthConfigs {
		// Keys are written as hosts, as URLs, or with a path that narrows them to some repositories.
		scope := strings.TrimPrefix(strings.TrimPrefix(key, "https://"), "http://")
		scope = strings.TrimSuffix(strings.TrimSuffix(strings.TrimSuffix(scope, "/"), "/v1"), "/v2")
		if rest, isHub := strings.CutPrefix(scope, "docker.io"); isHub {
			scope = name.DefaultRegistry + rest
		}
		if covers(scope, repository) && len(scope) > longest {
			longest = len(scope)
			best = authn.AuthConfig{Username: entry.Username, Password: entry.Password, IdentityToken: entry.IdentityToken, RegistryToken: entry.RegistryToken}
		}
	}
	if longest == 0 {
		return authn.Anonymous, nil
	}
	return authn.FromConfig(best), nil
}

// covers matches as the kubelet does: a * in the host stands for one part of its name.
func covers(scope string, repository name.Repository) bool {
	host, within, _ := strings.Cut(scope, "/")
	matches, _ := path.Match(strings.ReplaceAll(host, ".", "/"), strings.ReplaceAll(repository.RegistryStr(), ".", "/"))
	return (matches || host == repository.RegistryStr()) && (within == "" || strings.HasPrefix(repository.RepositoryStr()+"/", within+"/"))
}
