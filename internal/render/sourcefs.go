package render

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	securefs "github.com/fluxcd/pkg/kustomize/filesys"
	"sigs.k8s.io/kustomize/kyaml/filesys"

	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/redact"
	"github.com/trueup-gitops/trueup/internal/tree"
)

// mountPoint is where Kustomize, which works with absolute paths, is told that the source lies. Nothing is on disk there.
var mountPoint, _ = filepath.Abs("/run/trueup/mounted/source")

// sourceFS is the source as Kustomize sees it. From each kustomization it learns what the files named there are
// for, and so can decode, check and decrypt each as it is read, in memory, and refuse a URL before it is fetched.
// The only files that it reads from disk are Kustomize's own clones of remote bases.
type sourceFS struct {
	// FileSystem is empty. A build calls only ReadFile, CleanedAbs and RemoveAll.
	filesys.FileSystem
	*renderer
	ctx    context.Context
	schema schemaLock

	roles          map[string]role
	secretKeys     map[string]string
	origins        map[string][]origin
	entryPoint     string
	secrets        redact.Secrets
	decryptedKinds map[string]bool
	hasDecrypted   bool
	quoting        quoting
	damage         []object.Damage
	inputs         inputs
	// remotes has each remote reference, by the end of the path under which Kustomize asks for it.
	remotes   map[string]remote
	downloads map[string]download
	// fault is the first error that must fail the build. Kustomize buries such errors, or takes them for a missing file.
	fault error
	// unopened says which file was left encrypted. If the build fails, that is the likely cause.
	unopened error
}

func newSourceFS(ctx context.Context, r *renderer, quoting quoting) *sourceFS {
	return &sourceFS{
		FileSystem: filesys.MakeFsInMemory(), renderer: r, ctx: ctx, quoting: quoting,
		roles: map[string]role{}, secretKeys: map[string]string{}, origins: map[string][]origin{}, decryptedKinds: map[string]bool{},
		inputs: inputs{}, remotes: map[string]remote{}, downloads: map[string]download{},
	}
}

// nameOf returns the name within the source of one of Kustomize's paths.
func nameOf(at string) string {
	if name, err := filepath.Rel(mountPoint, at); err == nil {
		return filepath.ToSlash(name)
	}
	return at
}

func pathOf(name string) string { return filepath.Join(mountPoint, filepath.FromSlash(name)) }

func isInSource(at string) bool { return filepath.IsLocal(nameOf(at)) }

// found is a file or folder of the source, or of a clone.
type found struct {
	// path and name have no links. path is for Kustomize, and name is within files.
	path, name string
	files      fs.FS
	isDir      bool
}

func (f *sourceFS) find(at string) (found, error) {
	if !isInSource(at) {
		return f.findInClone(at)
	}
	name, err := f.resolve(nameOf(at))
	if err != nil {
		return found{}, err
	}
	info, err := fs.Lstat(f.Files, name)
	if err != nil {
		return found{}, err
	}
	return found{path: pathOf(name), name: name, files: f.Files, isDir: info.IsDir()}, nil
}

func (f *sourceFS) findInClone(at string) (found, error) {
	outside := fmt.Errorf("the path %s %w", at, tree.ErrOutside)
	if !f.isInClone(at) {
		return found{}, outside
	}
	onDisk, err := filepath.EvalSymlinks(at)
	if err != nil {
		return found{}, err
	}
	if !f.isInClone(onDisk) {
		return found{}, outside
	}
	info, err := os.Stat(onDisk)
	if err != nil {
		return found{}, err
	}
	return found{path: onDisk, name: filepath.Base(onDisk), files: os.DirFS(filepath.Dir(onDisk)), isDir: info.IsDir()}, nil
}

func (f *sourceFS) isInClone(at string) bool {
	prefix, err := securefs.TmpConfirmedDirPrefix()
	return f.AllowRemoteBases && err == nil && strings.HasPrefix(filepath.Clean(at), prefix)
}

func (f *sourceFS) isFile(at string) bool {
	file, err := f.find(at)
	return err == nil && !file.isDir
}

func (f *sourceFS) fail(err error) error {
	if f.fault == nil {
		f.fault = err
	}
	return err
}

// failUnlessAbsent lets Kustomize try other names for a file that does not exist, and for no other.
func (f *sourceFS) failUnlessAbsent(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return f.fail(err)
}

func (f *sourceFS) ReadFile(at string) ([]byte, error) {
	f.schema.acquire()
	if wanted, isRemote := f.remoteAt(at); isRemote {
		return f.readRemote(wanted)
	}
	name := nameOf(at)
	file, err := f.find(at)
	if err != nil {
		return nil, f.failUnlessAbsent(err)
	}
	if file.isDir {
		return nil, fmt.Errorf("read %s: is a directory", name)
	}
	data, err := readLimited(file.files, file.name, name)
	if err != nil {
		return nil, f.fail(err)
	}
	f.inputs.add(f.inputName(at), data)
	data, err = f.prepare(at, name, data)
	if err := cmp.Or(err, f.ctx.Err()); err != nil {
		return nil, f.fail(err)
	}
	return data, nil
}

// inputName leaves out the folder of a clone, which differs from one build to the next.
func (f *sourceFS) inputName(at string) string {
	if isInSource(at) {
		return nameOf(at)
	}
	prefix, _ := securefs.TmpConfirmedDirPrefix() // The file was found by it.
	_, within, _ := strings.Cut(filepath.ToSlash(strings.TrimPrefix(at, prefix)), "/")
	return path.Join("//clone", within)
}

func (f *sourceFS) CleanedAbs(at string) (dir filesys.ConfirmedDir, file string, err error) {
	f.schema.acquire()
	target := found{path: at}
	if _, isRemote := f.remoteAt(at); !isRemote {
		target, err = f.find(at)
	}
	if err != nil {
		return "", "", f.failUnlessAbsent(err)
	}
	if !target.isDir {
		return filesys.ConfirmedDir(filepath.Dir(target.path)), filepath.Base(target.path), nil
	}
	f.inputs.add(f.inputName(at)+"/", []byte(f.inputName(target.path))) // A link may come to lead to another base.
	return filesys.ConfirmedDir(target.path), "", nil
}

// RemoveAll is how Kustomize deletes a clone.
func (f *sourceFS) RemoveAll(at string) error {
	f.schema.acquire()
	if !f.isInClone(at) {
		return nil
	}
	return os.RemoveAll(at)
}
