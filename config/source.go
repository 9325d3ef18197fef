package config

import (
	"errors"
	"net/url"
	"strings"

	"github.com/trueup-gitops/trueup/sources"
)

// dependencies returns how the dependencies of a chart in the source are fetched.
func dependencies(source sources.Options) func(repository, name, version string) (sources.Source, error) {
	return func(repository, name, version string) (sources.Source, error) {
		if len(source.VerifyKeys) > 0 {
			return nil, errors.New("it is not in charts/, so --verify-key does not cover it; run helm dependency build, and commit or package the result")
		}
		options := sources.Options{
			URL: repository, Chart: name, SemVer: version,
			InsecureRegistry: source.InsecureRegistry, MaxSize: source.MaxSize, CacheDir: source.CacheDir,
		}
		if sameServer(source.URL, repository) {
			options.AuthDir = source.AuthDir
		}
		return sources.New(options)
	}
}

// sameServer is false for plain HTTP, unless the source has that too.
func sameServer(source, other string) bool {
	a, errA := url.Parse(source)
	b, errB := url.Parse(other)
	return errA == nil && errB == nil && a.Host != "" && strings.EqualFold(a.Host, b.Host) && (b.Scheme != "http" || a.Scheme == "http")
}
