package tree

import (
	"context"
	"errors"
	"fmt"
)

// Fetcher is the public sources.Source, which fills a folder.
type Fetcher interface {
	Fetch(ctx context.Context, have, dir string) (revision string, err error)
}

// OpenerOf returns trueup's own sources as they are. Any other fills a scratch folder, which is then read as a Folder.
func OpenerOf(source Fetcher) Opener {
	if own, isOwn := source.(Opener); isOwn {
		return own
	}
	return foreign{source}
}

type foreign struct{ Fetcher }

func (f foreign) Open(ctx context.Context, request Request) (revision string, files *Files, err error) {
	dir, remove, err := Scratch(request.ScratchDir)
	if err != nil {
		return "", nil, err
	}
	defer func() {
		if files == nil {
			remove()
		}
	}()
	revision, err = f.fill(ctx, request, dir)
	switch {
	case err != nil:
		return "", nil, err
	case revision == "":
		return "", nil, errors.New("the source returned no revision")
	case revision == request.Have:
		return revision, nil, nil
	}
	_, files, err = Folder{Root: dir}.Open(ctx, "")
	if err == nil && wasDeleted(dir) {
		err = errChanged
	}
	if err != nil {
		return "", nil, fmt.Errorf("cannot read the source in %s: %w", dir, err)
	}
	files.Release = func(error) { remove() }
	return revision, files, nil
}

func (f foreign) fill(ctx context.Context, request Request, dir string) (string, error) {
	if request.Earlier == "" {
		return f.Fetch(ctx, request.Have, dir)
	}
	history, hasHistory := f.Fetcher.(interface {
		FetchRevision(ctx context.Context, revision, dir string) error
	})
	if !hasHistory {
		return "", errors.New("the source keeps no earlier revisions")
	}
	return request.Earlier, history.FetchRevision(ctx, request.Earlier, dir)
}
