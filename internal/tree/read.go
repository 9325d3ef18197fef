package tree

import (
	"cmp"
	"context"
	"errors"
	"time"
)

// ErrChanged means that a folder was caught in the middle of a change. Read tries again.
var ErrChanged = errors.New("has changed")

// pauses are the waits between the attempts of Read.
var pauses = []time.Duration{0, 50 * time.Millisecond, 200 * time.Millisecond, 750 * time.Millisecond, 2 * time.Second}

// Request says which revision of a source is wanted.
type Request struct {
	// Have is a revision whose files are not needed.
	Have string
	// Earlier is "" for the current revision.
	Earlier string
	// ScratchDir is the fallback for Scratch.
	ScratchDir string
}

// Opener is a source that hands out its files. They are nil if the revision is request.Have.
type Opener interface {
	Open(ctx context.Context, request Request) (revision string, files *Files, err error)
}

// Read calls use with a revision's files, unless that revision is request.Have. If a file cannot be read, as when a
// folder has changed or a cache is damaged, the call counts for nothing, and Read opens the source again.
func Read(ctx context.Context, source Opener, request Request, use func(revision string, files *Files) error) (string, error) {
	for attempt := 0; ; attempt++ {
		revision, files, err := source.Open(ctx, request)
		mayPass := errors.Is(err, ErrChanged)
		if err == nil && files != nil {
			err = use(revision, files)
			if fault := files.Close(); fault != nil {
				err = fault
				mayPass = true
			}
		}
		if !mayPass || attempt == len(pauses) {
			return revision, err
		}
		select {
		case <-ctx.Done():
			return "", err
		case <-time.After(pauses[attempt]):
		}
	}
}

// Open is for a caller that keeps the files, and closes them itself. It tries again only while a folder is changing.
func Open(ctx context.Context, source Opener, request Request) (revision string, files *Files, err error) {
	for _, pause := range pauses {
		select {
		case <-ctx.Done():
			return "", nil, cmp.Or(err, ctx.Err())
		case <-time.After(pause):
		}
		if revision, files, err = source.Open(ctx, request); !errors.Is(err, ErrChanged) {
			break
		}
	}
	return revision, files, err
}
