// Package reload keeps the content of a settings file up to date.
package reload

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/trueup-gitops/trueup/drift"
	"github.com/trueup-gitops/trueup/internal/health"
)

// pollInterval is how often a file is read. Polling also sees the link swap of a mounted ConfigMap.
const pollInterval = 500 * time.Millisecond

// File is a file as it last was valid.
type File[T any] struct {
	// flag names the file, and subject says what it has.
	flag, subject string
	// path may be "". Value is then the zero value.
	path string
	// parse's errors begin with the name.
	parse func(name string, content []byte) (T, error)

	content []byte
	value   atomic.Pointer[T]
}

// Value is safe to call while Follow runs.
func (f *File[T]) Value() (value T) {
	if loaded := f.value.Load(); loaded != nil {
		return *loaded
	}
	return value
}

// Load reads the file, and reports whether it has changed.
func (f *File[T]) Load() (changed bool, err error) {
	if f.path == "" {
		return false, nil
	}
	content, err := os.ReadFile(f.path)
	if err != nil {
		return false, fmt.Errorf("%s: %w", f.flag, err)
	}
	if f.content != nil && bytes.Equal(content, f.content) {
		return false, nil
	}
	value, err := f.parse(f.path, content)
	if err != nil {
		return false, fmt.Errorf("%s %w", f.flag, err)
	}
	f.content = content
	f.value.Store(&value)
	return true, nil
}

// Follow reloads the file until ctx ends.
func (f *File[T]) Follow(ctx context.Context, log *zap.Logger, onChange func()) {
	for complaint := ""; f.path != ""; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pollInterval):
		}
		changed, err := f.Load()
		switch {
		case err == nil:
			complaint = ""
		case err.Error() != complaint:
			complaint = err.Error()
			log.Error("the "+f.subject+" cannot be reloaded; the old ones stay", zap.Error(err))
		}
		if changed {
			log.Info(f.subject + " reloaded")
			onChange()
		}
	}
}

// DriftRules returns the file of --drift-rules. It has not been read yet.
func DriftRules(path string) *File[*drift.Rules] {
	return &File[*drift.Rules]{flag: "--drift-rules", subject: "drift rules", path: path, parse: drift.ParseRules}
}

// HealthRules is the same for --health-rules.
func HealthRules(path string) *File[health.Rules] {
	return &File[health.Rules]{flag: "--health-rules", subject: "health rules", path: path, parse: health.Parse}
}
