package chart

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/Masterminds/semver/v3"
	helmchart "helm.sh/helm/v4/pkg/chart/v2"
	chartutil "helm.sh/helm/v4/pkg/chart/v2/util"

	"github.com/trueup-gitops/trueup/internal/list"
	"github.com/trueup-gitops/trueup/internal/render"
	"github.com/trueup-gitops/trueup/internal/tree"
	"github.com/trueup-gitops/trueup/sources"
)

// maxDepth ends a cycle of file:// dependencies.
const maxDepth = 8

// Dependencies says how to get the charts that a chart needs and has not vendored.
type Dependencies struct {
	Source     func(repository, name, version string) (sources.Source, error)
	ScratchDir string
	// AsFlux allows a range of versions without a Chart.lock, and takes that file's word over Chart.yaml's.
	AsFlux bool
}

// ErrFetch marks a fault that is not the chart's own, and may pass.
var ErrFetch = errors.New("cannot be fetched")

func (c *Chart) complete(ctx context.Context, loaded *helmchart.Chart, at render.Options, how Dependencies, depth int) error {
	have := map[string][]string{}
	for _, vendored := range loaded.Dependencies() {
		have[vendored.Name()] = append(have[vendored.Name()], vendored.Metadata.Version)
	}
	vendored := func(wanted *helmchart.Dependency) bool {
		return slices.ContainsFunc(loaded.Dependencies(), func(sub *helmchart.Chart) bool { return sub.Name() == wanted.Name })
	}
	all := loaded.Metadata.Dependencies
	if how.AsFlux && loaded.Lock != nil {
		all = list.Where(loaded.Lock.Dependencies, func(locked *helmchart.Dependency) bool { return locked != nil })
	}
	for i, wanted := range all {
		// One chart may be wanted twice, under two aliases.
		if vendored(wanted) || slices.ContainsFunc(have[wanted.Name], func(version string) bool { return fits(wanted, version) }) {
			continue
		}
		found, err := c.get(ctx, wanted, loaded.Lock, at, how, depth)
		if err == nil && (found.Name != wanted.Name || !fits(wanted, found.Version)) {
			err = fmt.Errorf("its repository has %s %s instead", found.Name, found.Version)
		}
		if err != nil {
			return fmt.Errorf("%s: the dependency %s: %w", c.file("Chart.yaml"), wanted.Name, err)
		}
		have[found.Name] = append(have[found.Name], found.Version)
		if err := c.grow(found.size); err != nil {
			return err
		}
		for name, content := range found.Files {
			c.Files[fmt.Sprintf("charts/%s-%d/%s", path.Base(found.Name), i, name)] = content
		}
		if strings.HasPrefix(wanted.Repository, "file://") { // What is fetched is as its makers packaged it.
			c.Damage = append(c.Damage, found.Damage...)
			maps.Copy(c.Defaults, found.Defaults)
		}
	}
	return nil
}

func fits(wanted *helmchart.Dependency, version string) bool {
	return wanted.Version == "" || chartutil.IsCompatibleRange(wanted.Version, version)
}

func (c *Chart) get(ctx context.Context, wanted *helmchart.Dependency, lock *helmchart.Lock, at render.Options, how Dependencies, depth int) (*Chart, error) {
	scheme, location, _ := strings.Cut(wanted.Repository, "://")
	switch {
	case depth == maxDepth:
		return nil, errors.New("dependencies form a cycle")
	case scheme == "file":
		at.Path = c.file(location)
		return open(ctx, at, how, depth+1)
	case scheme != "oci" && scheme != "https" && scheme != "http":
		return nil, errors.New("it is not in charts/, and its repository is no URL; write the URL, or run helm dependency build")
	}
	version, err := pinnedVersion(wanted, lock, how.AsFlux)
	if err != nil {
		return nil, err
	}
	source, err := how.Source(wanted.Repository, wanted.Name, version)
	if err != nil {
		return nil, err
	}
	var found *Chart
	var chartErr error
	_, err = tree.Read(ctx, tree.OpenerOf(source), tree.Request{ScratchDir: how.ScratchDir}, func(_ string, files *tree.Files) error {
		found, chartErr = open(ctx, render.Options{Files: files}, how, depth+1)
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("it %w: %w", ErrFetch, err)
	}
	return found, chartErr
}

// pinnedVersion returns the version to fetch. Without a pin, the same commit would deploy something else another day.
func pinnedVersion(wanted *helmchart.Dependency, lock *helmchart.Lock, allowRange bool) (string, error) {
	const remedy = "run helm dependency update, and commit Chart.lock"
	if lock != nil {
		for _, locked := range lock.Dependencies {
			if locked != nil && locked.Name == wanted.Name && isSameURL(locked.Repository, wanted.Repository) && fits(wanted, locked.Version) {
				return locked.Version, nil
			}
		}
		return "", errors.New("it has changed since Chart.lock was written; " + remedy)
	}
	if _, err := semver.StrictNewVersion(strings.TrimPrefix(wanted.Version, "v")); err != nil && !allowRange {
		return "", errors.New("nothing pins its version; " + remedy)
	}
	return wanted.Version, nil
}

func isSameURL(one, other string) bool {
	return strings.TrimRight(one, "/") == strings.TrimRight(other, "/")
}
