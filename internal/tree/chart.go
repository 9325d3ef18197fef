package tree

import (
	"bytes"
	"fmt"
	"io"

	"helm.sh/helm/v4/pkg/chart/loader/archive"
	"helm.sh/helm/v4/pkg/ignore"
)

// Chart writes a packaged chart without its top folder.
func (w *Writer) Chart(packed io.Reader) error {
	files, err := archive.LoadArchiveFiles(packed)
	if err != nil {
		return fmt.Errorf("it is not a packaged chart: %w", err)
	}
	for _, file := range files {
		if file.Name == ignore.HelmIgnore { // Packaging has seen to that, and it would now apply to the dependencies too.
			continue
		}
		if err := w.File(file.Name, int64(len(file.Data)), bytes.NewReader(file.Data)); err != nil {
			return err
		}
	}
	return nil
}
