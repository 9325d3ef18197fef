package sources

import (
	"strings"

	"github.com/Masterminds/semver/v3"
)

// inRegistry returns the options for the artifact of a chart in an OCI repository of charts.
func inRegistry(options Options) Options {
	options.URL = strings.TrimRight(options.URL, "/") + "/" + options.Chart
	options.Chart = ""
	if _, err := semver.StrictNewVersion(options.SemVer); err == nil {
		options.URL += ":" + strings.ReplaceAll(options.SemVer, "+", "_")
		options.SemVer = ""
	}
	return options
}
