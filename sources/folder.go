package sources

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/trueup-gitops/trueup/internal/redact"
	"github.com/trueup-gitops/trueup/internal/tree"
)

// folder is a source on disk. Its revision is a digest of its files.
type folder struct {
	path     string
	maxSize  int64
	cacheDir string
	// copyIn holds the destination of a Fetch. It is no part of the source, even if it lies within.
	copyIn string
}

func newFolder(options Options) (Source, error) {
	if options.Ref != "" || options.SemVer != "" || len(options.VerifyKeys) > 0 || options.AuthDir != "" {
		return nil, errors.New("a folder is read as it is on disk, so --ref, --semver, --verify-key and --source-auth do not apply; " +
			"write a local repository as file://PATH")
	}
	if options.URL == "-" {
		return &stream{in: os.Stdin, maxSize: options.MaxSize}, nil
	}
	if info, err := os.Stat(options.URL); err != nil || !info.IsDir() {
		shown := strings.TrimPrefix(redact.URLs("://"+options.URL), "://")
		return nil, fmt.Errorf("--source %s is not a folder; a Git URL starts with https://, ssh:// or file://, an artifact with oci://", shown)
	}
	return &folder{path: options.URL, maxSize: options.MaxSize, cacheDir: options.CacheDir}, nil
}

func (f *folder) Fetch(ctx context.Context, have, dir string) (string, error) {
	copied := *f
	copied.copyIn = filepath.Dir(dir)
	return fetchInto(ctx, &copied, tree.Request{Have: have}, dir)
}

func (f *folder) Open(ctx context.Context, request tree.Request) (revision string, files *tree.Files, err error) {
	if request.Earlier != "" {
		files, err = f.openCommit(ctx, request)
		return request.Earlier, files, err
	}
	root, err := f.root()
	if err != nil {
		return "", nil, err
	}
	onDisk := tree.Folder{Root: root, Skip: []string{f.copyIn}, MaxSize: f.maxSize}
	if cacheDir, err := filepath.Abs(f.cacheDir); err == nil && f.cacheDir != "" {
		onDisk.Skip = append(onDisk.Skip, cacheDir)
	}
	index := watchGitIndex(root)
	revision, files, err = onDisk.Open(ctx, request.Have)
	if files != nil {
		files.Authorship = f.authorship()
		err = index.checkAtRest()
	}
	if err != nil {
		return "", nil, fmt.Errorf("cannot read the folder %s: %w", f.path, err)
	}
	return revision, files, nil
}

// Cache returns the folder in which builds may be kept. The source's own files are not there.
func (f *folder) Cache() (dir string, hasSource bool) { return f.cacheDir, false }

func (f *folder) root() (string, error) {
	root, err := filepath.Abs(f.path)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(root) // Tools such as git-sync swap a link to publish a revision.
}
