package sources

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"

	"github.com/trueup-gitops/trueup/internal/tree"
)

// stream is manifests from standard input, which can be read only once.
type stream struct {
	in      io.Reader
	maxSize int64
}

func (s *stream) Fetch(ctx context.Context, have, dir string) (string, error) {
	return fetchInto(ctx, s, tree.Request{Have: have}, dir)
}

func (s *stream) Open(ctx context.Context, request tree.Request) (string, *tree.Files, error) {
	if request.Earlier != "" {
		return "", nil, errors.New("standard input keeps no earlier revisions")
	}
	if request.Have != "" {
		return request.Have, nil, nil
	}
	var content bytes.Buffer
	done := make(chan error, 1)
	go func() {
		_, err := content.ReadFrom(io.LimitReader(s.in, s.maxSize+1))
		done <- err
	}()
	select {
	case <-ctx.Done():
		return "", nil, fmt.Errorf("standard input did not end: %w", ctx.Err())
	case err := <-done:
		if err != nil {
			return "", nil, fmt.Errorf("cannot read standard input: %w", err)
		}
	}
	size := int64(content.Len())
	if size > s.maxSize {
		return "", nil, tree.TooLarge(s.maxSize)
	}
	files := tree.NewFiles()
	err := files.AddFile("stdin.yaml", size, func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(content.Bytes())), nil })
	return fmt.Sprintf("sha256:%x", sha256.Sum256(content.Bytes())), files, err
}

func (*stream) Locate(string) (address, dir, commit string) { return "standard input", "", "" }
