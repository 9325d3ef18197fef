package sources

import (
	"bytes"
	"fmt"
	"io"
	"strings"

	"github.com/Masterminds/semver/v3"
	"helm.sh/helm/v4/pkg/chart/loader/archive"
	"helm.sh/helm/v4/pkg/ignore"

	"github.com/trueup-gitops/trueup/internal/tree"
)

// unpackChart writes a packaged chart without its top folder.
func unpackChart(writer *tree.Writer, packed io.Reader) error {
	files, err := archive.LoadArchiveFiles(packed)
	if err != nil {
		return fmt.Errorf("it is not a packaged chart: %w", err)
	}
	for _, file := range files {
		if file.Name == ignore.HelmIgnore { // Packaging has seen to that, and it would now apply to the dependencies too.
			continue
		}
		if err := writer.File(file.Name, int64(len(file.Data)), bytes.NewReader(file.Data)); err != nil {
			return err
		}
	}
	return nil
}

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
