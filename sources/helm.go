package sources

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	chart "helm.sh/helm/v4/pkg/chart/v2"
	"helm.sh/helm/v4/pkg/provenance"
	repo "helm.sh/helm/v4/pkg/repo/v1"

	"github.com/trueup-gitops/trueup/internal/redact"
	"github.com/trueup-gitops/trueup/internal/tree"
	"github.com/trueup-gitops/trueup/internal/web"
)

// These are Flux's defaults.
const maxIndexSize, maxProvenanceSize = 50 << 20, 1 << 20

// helmRepository is one chart of a repository with an index.yaml.
type helmRepository struct {
	options Options
	base    *url.URL

	// releases is the chart's part of the index that had the tag etag, by version.
	releases map[string]chartRelease
	etag     string
}

type chartRelease struct {
	Version string   `yaml:"version"`
	URLs    []string `yaml:"urls"`
	Digest  string   `yaml:"digest"`
}

func (r chartRelease) digest() string { return strings.TrimPrefix(r.Digest, "sha256:") }

func (r chartRelease) revision() string {
	return strings.TrimSuffix(r.Version+"@sha256:"+r.digest(), "@sha256:")
}

func newHelmRepository(options Options) (*helmRepository, error) {
	base, err := url.Parse(options.URL)
	if err != nil || base.Host == "" || (base.Scheme != "https" && base.Scheme != "http") {
		return nil, fmt.Errorf("--chart needs the https:// or oci:// URL of a Helm repository, not %s; for a chart in Git or a folder, give --path",
			redact.URLs(options.URL))
	}
	if options.Ref != "" {
		return nil, errors.New("--ref is for Git; choose the chart's version with --semver")
	}
	base.Path = strings.TrimSuffix(strings.TrimSuffix(base.Path, "index.yaml"), "/") + "/"
	base.RawPath = strings.TrimSuffix(strings.TrimSuffix(base.RawPath, "index.yaml"), "/") + "/"
	_, err = readGitKeys(options.VerifyKeys)
	return &helmRepository{options: options, base: base}, err
}

func (h *helmRepository) download(ctx context.Context, have string, out *tree.Writer) (string, error) {
	return h.fetch(ctx, have, out, h.choose)
}

// choose returns the version that Helm would take.
func (h *helmRepository) choose() (string, error) {
	var versions repo.ChartVersions
	for _, version := range slices.Sorted(maps.Keys(h.releases)) {
		versions = append(versions, &repo.ChartVersion{Metadata: &chart.Metadata{Version: version}})
	}
	index := repo.IndexFile{Entries: map[string]repo.ChartVersions{h.options.Chart: versions}}
	index.SortEntries()
	chosen, err := index.Get(h.options.Chart, h.options.SemVer)
	// Helm would take 1.0.0+b for 1.0.0+a, as a range ignores what follows the plus.
	_, build, namesBuild := strings.Cut(h.options.SemVer, "+")
	if err != nil || (namesBuild && !strings.ContainsAny(h.options.SemVer, "<>~^ ") && !strings.HasSuffix(chosen.Version, "+"+build)) {
		return "", web.NoMatch(fmt.Sprintf("none of its %d versions matches --semver %q", len(versions), h.options.SemVer))
	}
	return chosen.Version, nil
}

func (h *helmRepository) downloadRevision(ctx context.Context, revision string, out *tree.Writer) error {
	version, _, _ := strings.Cut(revision, "@")
	_, err := h.fetch(ctx, "", out, func() (string, error) {
		if h.releases[version].revision() != revision {
			return "", fmt.Errorf("it no longer has %s", revision)
		}
		return version, nil
	})
	return err
}

func (h *helmRepository) Locate(string) (address, dir, commit string) {
	return redact.URLs(h.base.JoinPath(h.options.Chart).String()), "", ""
}

func (h *helmRepository) fetch(ctx context.Context, have string, out *tree.Writer, choose func() (string, error)) (revision string, err error) {
	auth, err := h.options.credentials()
	if err != nil {
		return "", err
	}
	auth = auth.withURL(h.base.User)
	defer func() { err = auth.explain(h.options.URL, err) }()
	client, release, err := h.connect(auth)
	if err != nil {
		return "", err
	}
	defer release()
	if err := h.readIndex(ctx, client); err != nil {
		return "", err
	}
	version, err := choose()
	if err != nil {
		return "", err
	}
	chosen := h.releases[version]
	if chosen.revision() == have {
		return have, nil
	}
	if len(chosen.URLs) > 0 && strings.HasPrefix(chosen.URLs[0], "oci://") {
		return chosen.revision(), h.pull(ctx, chosen, out)
	}
	packed, err := h.getPackage(ctx, client, chosen)
	if err != nil {
		return "", fmt.Errorf("%s %s: %w", h.options.Chart, version, err)
	}
	return chosen.revision(), out.Chart(bytes.NewReader(packed))
}

// pull gets a chart that the index has in a registry. That gets the repository's credentials only if it is on the same host.
func (h *helmRepository) pull(ctx context.Context, release chartRelease, out *tree.Writer) error {
	address, err := url.Parse(release.URLs[0])
	switch {
	case err != nil:
		return errInvalidURL
	case len(h.options.VerifyKeys) > 0:
		return fmt.Errorf("%s is in a registry, where it has no .prov file; give --source %s and a cosign key", release.Version, redact.URLs(release.URLs[0]))
	case !strings.ContainsAny(address.Path, ":@"):
		address.Path += ":" + release.Version
	}
	address.Path = strings.ReplaceAll(address.Path, "+", "_")
	options := Options{URL: address.String(), InsecureRegistry: h.options.InsecureRegistry, MaxSize: h.options.MaxSize}
	if strings.EqualFold(address.Host, h.base.Host) {
		options.AuthDir = h.options.AuthDir
		options.Auth = h.options.Auth
	} else if h.options.Auth != nil {
		options.Auth = map[string]string{} // Docker's login stays ruled out.
	}
	registry, err := newOCI(options, nil)
	if err != nil {
		return err
	}
	defer registry.disconnect()
	_, err = registry.download(ctx, "", out)
	return err
}

var errInvalidURL = errors.New("its index has an invalid URL")

// connect returns a client that logs in to the repository's own server alone. An index may name any other.
func (h *helmRepository) connect(auth credentials) (*http.Client, func(), error) {
	next, release, err := auth.transport(h.base.Host)
	return &http.Client{Transport: web.Func(func(request *http.Request) (*http.Response, error) {
		request = request.Clone(request.Context())
		request.Header.Del("Referer")
		switch home := request.URL.Scheme == h.base.Scheme && strings.EqualFold(request.URL.Host, h.base.Host); {
		case home && auth.bearerToken != "":
			request.Header.Set("Authorization", "Bearer "+auth.bearerToken)
		case home && auth.username+auth.password != "":
			request.SetBasicAuth(auth.username, auth.password)
		}
		return next.RoundTrip(request)
	})}, release, err
}

// get returns no body if the file still has the tag etag.
func (h *helmRepository) get(ctx context.Context, client *http.Client, reference, etag string, limit int64) (body []byte, newTag string, err error) {
	resolved, resolveErr := repo.ResolveReferenceURL(h.base.String(), reference)
	address, err := url.Parse(resolved)
	if resolveErr != nil || err != nil {
		return nil, "", errInvalidURL
	}
	address.User = nil
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address.String(), nil)
	if err != nil {
		return nil, "", err
	}
	if etag != "" {
		request.Header.Set("If-None-Match", etag)
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, "", err
	}
	defer response.Body.Close()
	switch response.StatusCode {
	case http.StatusOK:
	case http.StatusNotModified:
		return nil, etag, nil
	case http.StatusUnauthorized, http.StatusForbidden:
		return nil, "", fmt.Errorf("authentication failed for %s; check --source-auth, which goes to the repository's own host alone", address)
	default:
		return nil, "", fmt.Errorf("%s: HTTP %d", address, response.StatusCode)
	}
	body, err = io.ReadAll(io.LimitReader(response.Body, limit+1))
	if int64(len(body)) > limit {
		return nil, "", fmt.Errorf("%s is larger than %d bytes", path.Base(address.Path), limit)
	}
	return body, response.Header.Get("ETag"), err
}

func (h *helmRepository) readIndex(ctx context.Context, client *http.Client) error {
	body, etag, err := h.get(ctx, client, "index.yaml", h.etag, maxIndexSize)
	if err != nil || (body == nil && h.releases != nil) {
		return err
	}
	var index struct {
		Entries map[string][]chartRelease `yaml:"entries"`
	}
	if yaml.Unmarshal(body, &index) != nil || index.Entries == nil {
		return errors.New("its index.yaml is not that of a Helm repository; check the URL")
	}
	if len(index.Entries[h.options.Chart]) == 0 {
		names := slices.Sorted(maps.Keys(index.Entries))
		some := strings.Join(names[:min(len(names), 5)], ", ")
		return web.NoMatch(fmt.Sprintf("it has no chart %q; set --chart to one it has, such as %s", h.options.Chart, some))
	}
	h.releases = map[string]chartRelease{}
	for _, release := range slices.Backward(index.Entries[h.options.Chart]) {
		h.releases[release.Version] = release
	}
	h.etag = etag
	return nil
}

func (h *helmRepository) getPackage(ctx context.Context, client *http.Client, release chartRelease) ([]byte, error) {
	if len(release.URLs) == 0 {
		return nil, errors.New("the index has no download for it")
	}
	packed, _, err := h.get(ctx, client, release.URLs[0], "", h.options.MaxSize)
	if err != nil {
		return nil, err
	}
	if release.Digest != "" && fmt.Sprintf("%x", sha256.Sum256(packed)) != release.digest() {
		return nil, errors.New("it does not match its digest in the index")
	}
	if len(h.options.VerifyKeys) == 0 {
		return packed, nil
	}
	keys, err := readGitKeys(h.options.VerifyKeys)
	if err != nil {
		return nil, err
	}
	file, query, _ := strings.Cut(release.URLs[0], "?")
	signed, _, err := h.get(ctx, client, strings.TrimSuffix(file+".prov?"+query, "?"), "", maxProvenanceSize)
	if err != nil {
		return nil, fmt.Errorf("it is not signed: %w", err)
	}
	if _, err := (&provenance.Signatory{KeyRing: keys.pgp}).Verify(packed, signed, path.Base(file)); err != nil {
		return nil, fmt.Errorf("it has no valid signature by a --verify-key: %w", err)
	}
	return packed, nil
}
