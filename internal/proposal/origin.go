package proposal

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/gotk"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/sources"
)

// The kinds of source that can be fetched without source-controller.
const (
	gitRepository  = "GitRepository"
	ociRepository  = "OCIRepository"
	helmRepository = "HelmRepository"
)

// origin is how to fetch a source from its own server.
type origin struct {
	sources.Options
	// tags and layerType are an OCIRepository's semverFilter and layerSelector.
	tags      *regexp.Regexp
	layerType string
	// lacksLogin is set if Flux has credentials that the preview lacks. A server may then deny that something exists.
	lacksLogin bool
}

// originOf says how to fetch a source as the pull request defines it. It uses no credential of the runner. It uses
// a credential of the cluster only for a server that the cluster already sends it to.
func (p *preview) originOf(ctx context.Context, source *unstructured.Unstructured, askerIsSecret bool) (from origin, err error) {
	id := object.IDOf(source)
	from.Options = sources.Options{
		URL: object.StringAt(source, "spec", "url"), InsecureRegistry: object.BoolAt(source, "spec", "insecure"),
		MaxSize: p.MaxSize, Auth: map[string]string{},
	}
	server := serverOf(source)
	if !slices.Contains([]string{gitRepository, ociRepository, helmRepository}, id.Kind) || server == "" {
		return from, fmt.Errorf("%s can be had only from source-controller, which has no such artifact or is out of reach", id)
	}
	neighbours := p.liveSourcesAt(ctx, server)
	if len(neighbours) == 0 && (askerIsSecret || p.isSensitive(id)) {
		return from, fmt.Errorf("%s is not fetched, as its server is new to the cluster, and the request could hold a secret", id)
	}
	for _, key := range []string{"secretRef", "certSecretRef"} {
		name := object.StringAt(source, "spec", key, "name")
		sendsIt := func(live *unstructured.Unstructured) bool {
			return live.GetNamespace() == id.Namespace && object.StringAt(live, "spec", key, "name") == name
		}
		// A Secret that cannot be read is no error, as the source may be public.
		secret, _, _ := p.before(ctx, object.ID{Kind: object.Secret.Kind, Namespace: id.Namespace, Name: name})
		if secret != nil && slices.ContainsFunc(neighbours, sendsIt) {
			maps.Copy(from.Auth, gotk.Entries(secret))
		} else if name != "" {
			from.lacksLogin = true
		}
	}
	hasIdentity := cmp.Or(object.StringAt(source, "spec", "provider"), "generic") != "generic" || object.StringAt(source, "spec", "serviceAccountName") != ""
	from.lacksLogin = from.lacksLogin || hasIdentity
	from.Options = withRef(from.Options, source)
	if id.Kind != ociRepository {
		return from, nil
	}
	from.layerType = object.StringAt(source, "spec", "layerSelector", "mediaType")
	if from.tags, err = regexp.Compile(object.StringAt(source, "spec", "ref", "semverFilter")); err != nil {
		return from, fluxFault{fmt.Errorf("%s: spec.ref.semverFilter: %w", id, err)}
	}
	return from, nil
}

// serverOf returns the scheme, host and port of a source, or "" if it has none that Flux would accept.
func serverOf(source *unstructured.Unstructured) string {
	address, err := url.Parse(object.StringAt(source, "spec", "url"))
	if err != nil || address.Host == "" || !slices.Contains([]string{"https", "http", "ssh", "oci"}, address.Scheme) {
		return ""
	}
	return fmt.Sprint(address.Scheme, "://", strings.ToLower(address.Host), " ", object.BoolAt(source, "spec", "insecure"))
}

// liveSourcesAt returns the sources that the cluster fetches from a server today.
func (p *preview) liveSourcesAt(ctx context.Context, server string) []*unstructured.Unstructured {
	p.listingSources.Do(func() {
		for _, kind := range []string{gitRepository, ociRepository, helmRepository} {
			if ref, err := p.Cluster.Ref(sourceID(kind, "", ""), ""); err == nil {
				// What cannot be listed is not trusted.
				_, _ = p.Cluster.List(ctx, cluster.Query{Ref: ref}, func(u *unstructured.Unstructured, _ cluster.Item) {
					p.liveSources = append(p.liveSources, u)
				})
			}
		}
	})
	return slices.DeleteFunc(slices.Clone(p.liveSources), func(live *unstructured.Unstructured) bool { return serverOf(live) != server })
}

// withRef follows Flux's order of precedence.
func withRef(options sources.Options, source *unstructured.Unstructured) sources.Options {
	ref := func(key string) string { return object.StringAt(source, "spec", "ref", key) }
	switch git := source.GetKind() == gitRepository; {
	case source.GetKind() == helmRepository:
	case git && ref("commit")+ref("name") != "":
		options.Ref = cmp.Or(ref("commit"), ref("name"))
	case !git && ref("digest") != "":
		options.URL += "@" + ref("digest")
	case ref("semver") != "":
		options.SemVer = ref("semver")
	case git && ref("tag") != "":
		options.Ref = "refs/tags/" + ref("tag")
	case git:
		options.Ref = "refs/heads/" + cmp.Or(ref("branch"), "master")
	default:
		options.URL += ":" + cmp.Or(ref("tag"), "latest")
	}
	return options
}

// pinnedTo returns the options for the revision that Flux has, unless that is "".
func pinnedTo(options sources.Options, kind, revision string) sources.Options {
	digest := revision[strings.LastIndex(revision, "@")+1:]
	switch {
	case revision == "":
		return options
	case kind == gitRepository:
		options.Ref = strings.TrimPrefix(digest, "sha1:")
	case !strings.HasSuffix(options.URL, digest):
		options.URL += "@" + digest
	}
	options.SemVer = ""
	return options
}

func specOf(u *unstructured.Unstructured) any {
	if u == nil {
		return nil
	}
	return u.Object["spec"]
}
