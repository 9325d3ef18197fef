package config

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/trueup-gitops/trueup/internal/redact"
	"github.com/trueup-gitops/trueup/reconcile"
)

// guardName names the Lease. Turning Helm on beside Kustomizations keeps it, so that an old and a new Pod share one.
func guardName(o *reconcile.Options) string {
	guarded := append(slices.Sorted(slices.Values(o.Flux.Kustomizations)), o.Flux.Selector)
	if len(o.Flux.Kustomizations) > 0 || o.Flux.Selector != "" {
		return "flux-" + shortHash(guarded...)
	}
	ofFlux, ofCLI := slices.Sorted(slices.Values(o.Flux.HelmReleases)), slices.Sorted(slices.Values(o.HelmReleases))
	return "helm-" + shortHash(slices.Concat(ofFlux, []string{o.Flux.HelmReleaseSelector}, ofCLI)...)
}

var (
	scpUser    = regexp.MustCompile(`^[\w.-]+@([\w.-]+):`)
	ociVersion = regexp.MustCompile(`(:[^/:@]+)?(@[^/]+)?$`)
	notInLabel = regexp.MustCompile(`[^a-z0-9]+`)
)

// defaultName is stored in clusters, so it must never change for the same source and path.
func defaultName(source, dir string) string {
	scheme, location, isURL := strings.Cut(redact.URLs(source), "://")
	switch {
	case scheme == "oci" && isURL:
		location = ociVersion.ReplaceAllString(strings.TrimRight(location, "/"), "")
	case isURL:
	case scpUser.MatchString(source):
		location = scpUser.ReplaceAllString(source, "$1/")
	default:
		location, _ = filepath.Abs(source)
	}
	location = strings.TrimSuffix(path.Clean(filepath.ToSlash(location)), ".git")
	dir = path.Clean("/" + filepath.ToSlash(dir))
	slug := notInLabel.ReplaceAllString(strings.ToLower(path.Base(location)+dir), "-")
	slug = strings.Trim(slug[:min(len(slug), 40)], "-")
	return cmp.Or(slug, "set") + "-" + shortHash(location, dir)
}

func shortHash(parts ...string) string {
	return fmt.Sprintf("%.4x", sha256.Sum256([]byte(strings.Join(parts, "\n"))))
}
