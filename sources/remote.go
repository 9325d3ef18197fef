package sources

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/trueup-gitops/trueup/internal/tree"
)

// origin is a Git repository, an OCI artifact or a Helm repository's chart.
type origin interface {
	// download returns the current revision. It writes the files unless that revision is still have.
	download(ctx context.Context, have string, out *tree.Writer) (revision string, err error)
	downloadRevision(ctx context.Context, revision string, out *tree.Writer) error
	Locate(revision string) (address, dir, commit string)
}

// remoteSource is an origin behind the cache.
type remoteSource struct {
	origin
	cache *cache
}

var _ History = (*remoteSource)(nil)

func (r *remoteSource) Fetch(ctx context.Context, have, dir string) (string, error) {
	return fetchInto(ctx, asDownloaded{r}, tree.Request{Have: have}, dir)
}

func (r *remoteSource) FetchRevision(ctx context.Context, revision, dir string) error {
	if revision == "" {
		return errors.New("no revision was given")
	}
	_, err := fetchInto(ctx, asDownloaded{r}, tree.Request{Earlier: revision}, dir)
	return err
}

// Cache returns the folder in which builds may be kept. The source's own files are there too.
func (r *remoteSource) Cache() (dir string, hasSource bool) { return r.cache.options.CacheDir, true }

// Open returns the files without those that .sourceignore lists.
func (r *remoteSource) Open(ctx context.Context, request tree.Request) (string, *tree.Files, error) {
	revision, files, err := asDownloaded{r}.Open(ctx, request)
	if files == nil {
		return revision, nil, err
	}
	if err := files.DropIgnored(); err != nil {
		if files.Close() != nil {
			err = fmt.Errorf("the stored source %w: %w", tree.ErrChanged, err)
		}
		return "", nil, err
	}
	return revision, files, nil
}

// asDownloaded opens a remote source with all the files that its origin wrote.
type asDownloaded struct{ *remoteSource }

func (r asDownloaded) Open(ctx context.Context, request tree.Request) (revision string, files *tree.Files, err error) {
	out := tree.NewWriter(r.cache.options.MaxSize, cmp.Or(request.ScratchDir, r.cache.options.CacheDir))
	defer func() {
		if files != out.Files {
			_ = out.Files.Close() // Nothing was read from it.
		}
	}()
	if request.Earlier != "" {
		files, err = r.earlier(ctx, request.Earlier, out)
		return request.Earlier, files, err
	}
	return r.current(ctx, request.Have, out)
}

func (r *remoteSource) earlier(ctx context.Context, revision string, out *tree.Writer) (*tree.Files, error) {
	if cached := r.cache.open(revision); cached != nil {
		return cached, nil
	}
	if err := r.downloadRevision(ctx, revision, out); err != nil {
		return nil, err
	}
	return out.Files, nil
}

func (r *remoteSource) current(ctx context.Context, have string, out *tree.Writer) (string, *tree.Files, error) {
	known := have
	if known == "" {
		known = r.cache.latest()
	}
	revision, err := r.download(ctx, known, out)
	if err != nil {
		return "", nil, err
	}
	if revision == have {
		return have, nil, nil
	}
	if revision == known {
		if cached := r.cache.open(revision); cached != nil {
			return revision, cached, nil
		}
		if revision, err = r.download(ctx, "", out); err != nil {
			return "", nil, err
		}
	}
	r.cache.store(revision, out.Files)
	return revision, out.Files, nil
}
