// Package render turns a folder into validated manifests, each knowing its file and line.
package render

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	"sigs.k8s.io/kustomize/api/konfig"

	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/sops"
	"github.com/trueup-gitops/trueup/internal/tree"
)

// Options say what to render and how.
type Options struct {
	// Root is the source, an absolute path without links. Nothing outside it is read.
	Root string
	// Path is the folder within it.
	Path             string
	Vars             map[string]string
	Keys             sops.Keys
	AllowRemoteBases bool
	// Submodules are those that a checkout around Root lists.
	Submodules []string
	// Lazy, unless nil, fills Root as it is read.
	Lazy  *tree.Lazy
	Cache BuildCache
}

// Result is what a folder holds.
type Result struct {
	Manifests []*object.Manifest
	Warnings  []string
	Damage    []object.Damage
}

type renderer struct {
	Options
	// aliased is how many bytes YAML aliases have added in all.
	aliased atomic.Int64
}

// unit is a file of manifests, or a folder for Kustomize.
type unit struct {
	name       string
	kustomized bool
	quoting    quoting
	result     Result
	faults     []error
}

// Render reads every manifest. The error joins all faults that it finds.
func Render(ctx context.Context, options Options) (Result, error) {
	r := &renderer{Options: options}
	start := options.start()
	info, err := r.stat(start)
	if errors.Is(err, fs.ErrNotExist) {
		return Result{}, fmt.Errorf("--path %s does not exist in the source%s", options.Path, r.topFolders())
	} else if err != nil {
		return Result{}, err
	}
	units := []*unit{{name: start}}
	if info.IsDir() {
		if units, err = r.scan(start, map[string]bool{}); err != nil {
			return Result{}, err
		}
	}
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for _, u := range units {
		group.Go(func() error {
			u.quoting = quoting{}
			if u.kustomized {
				r.kustomize(ctx, u)
			} else if ctx.Err() == nil {
				err := r.plain(u)
				u.faults = append(u.faults, err)
				u.excuse()
			}
			return ctx.Err()
		})
	}
	if err := group.Wait(); err != nil {
		return Result{}, fmt.Errorf("rendering did not finish: %w", err)
	}
	all := Result{Damage: r.emptySubmodules()}
	var faults []error
	for _, u := range units {
		all.Manifests = append(all.Manifests, u.result.Manifests...)
		all.Warnings = append(all.Warnings, u.result.Warnings...)
		all.Damage = append(all.Damage, u.result.Damage...)
		faults = append(faults, u.faults...)
	}
	return all, errors.Join(faults...)
}

// start returns Path in its plain form.
func (o Options) start() string { return path.Clean(strings.TrimLeft(filepath.ToSlash(o.Path), "/")) }

func (r *renderer) topFolders() string {
	_, entries, _ := r.list(".")
	var names []string
	for _, entry := range entries {
		if entry.IsDir() && !strings.HasPrefix(entry.Name(), ".") && len(names) < 10 {
			names = append(names, entry.Name())
		}
	}
	if len(names) == 0 {
		return ""
	}
	return ", which has " + strings.Join(names, ", ")
}

// resolve returns where name is on disk, following links, provided that this is within the source.
func (o Options) resolve(name string) (string, error) {
	joined := filepath.Join(o.Root, filepath.FromSlash(name))
	if !o.contains(joined) {
		return "", fmt.Errorf("the path %s leads out of the source", name)
	}
	o.Lazy.Need(name)
	target, err := filepath.EvalSymlinks(joined)
	if err != nil {
		if err := o.checkSubmodules(path.Dir(name)); err != nil {
			return "", err
		}
		if _, linkErr := os.Readlink(joined); linkErr == nil {
			return "", fmt.Errorf("the link %s leads out of the source, or to nothing", name)
		}
		return "", fmt.Errorf("%s: %w", name, fs.ErrNotExist)
	}
	if !o.contains(target) {
		return "", fmt.Errorf("the link %s leads out of the source", name)
	}
	return target, nil
}

// ErrUnfetched marks the fault of a submodule, which may pass though the revision stays.
var ErrUnfetched = errors.New("cannot be fetched")

// checkSubmodules fails if dir is in a submodule that could not be fetched.
func (o Options) checkSubmodules(dir string) error {
	for dir = path.Clean(dir); dir != "." && filepath.IsLocal(dir); dir = path.Dir(dir) {
		note := filepath.Join(o.Root, filepath.FromSlash(dir), tree.Unfetched)
		real, _ := filepath.EvalSymlinks(note) // A source may have a link of that name.
		if why, err := readLimited(real, dir); o.contains(real) && err == nil {
			return fmt.Errorf("the submodule %s %w: %.600s; if it is not needed, list it last in .sourceignore", dir, ErrUnfetched, why)
		}
	}
	return nil
}

// list returns where a folder is on disk, and its entries.
func (o Options) list(dir string) (onDisk string, entries []fs.DirEntry, err error) {
	o.Lazy.NeedAllIn(dir)
	if onDisk, err = o.resolve(dir); err != nil {
		return "", nil, err
	}
	entries, err = os.ReadDir(onDisk)
	if slices.ContainsFunc(entries, func(entry fs.DirEntry) bool { return entry.Name() == tree.Unfetched }) {
		err = o.checkSubmodules(dir)
	}
	return onDisk, entries, err
}

func (o Options) contains(onDisk string) bool {
	return onDisk == o.Root || strings.HasPrefix(onDisk, o.Root+string(filepath.Separator))
}

func (o Options) stat(name string) (fs.FileInfo, error) {
	onDisk, err := o.resolve(name)
	if err != nil {
		return nil, err
	}
	return os.Stat(onDisk)
}

// scan lists the units in dir. visited has the folders seen so far, as links can lead to one twice.
func (r *renderer) scan(dir string, visited map[string]bool) ([]*unit, error) {
	onDisk, err := r.resolve(dir)
	if err != nil || visited[onDisk] {
		return nil, err
	}
	visited[onDisk] = true
	if r.hasKustomization(dir) {
		return []*unit{{name: dir, kustomized: true}}, nil
	}
	_, entries, err := r.list(dir)
	if err != nil {
		return nil, err
	}
	var units []*unit
	for _, entry := range entries {
		if isLitter(entry.Name()) {
			continue
		}
		name, isDir := path.Join(dir, entry.Name()), entry.IsDir()
		if entry.Type()&fs.ModeSymlink != 0 {
			// A link that cannot be followed may have been a folder of manifests, whose objects would be pruned.
			info, err := r.stat(name)
			if err != nil {
				return nil, fmt.Errorf("%w; remove it, or list it in .sourceignore", err)
			}
			isDir = info.IsDir()
		}
		if isDir {
			below, err := r.scan(name, visited)
			if err != nil {
				return nil, err
			}
			units = append(units, below...)
		} else if slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(path.Ext(name))) {
			units = append(units, &unit{name: name})
		}
	}
	return units, nil
}

func (o Options) hasKustomization(dir string) bool {
	return slices.ContainsFunc(konfig.RecognizedKustomizationFileNames(), func(name string) bool {
		o.Lazy.Need(path.Join(dir, name))
		// A link that leads nowhere counts, and fails the build.
		info, err := os.Lstat(filepath.Join(o.Root, filepath.FromSlash(dir), name))
		return err == nil && !info.IsDir()
	})
}

// toolsFile matches what editors and CI systems keep in a repository.
var toolsFile = regexp.MustCompile(`(^|/)\.(vscode|devcontainer|idea|zed|fleet|github|gitlab|gitlab-ci|gitea|forgejo|circleci|buildkite|drone|woodpecker|travis|renovaterc)(/|\.)`)

// excuse passes over a tool's file that is no manifest. Its objects, if it ever had any, are not pruned for that.
func (u *unit) excuse() {
	if toolsFile.MatchString(u.name) && len(u.result.Manifests) == 0 {
		if errors.Join(u.faults...) != nil {
			u.result.Damage = []object.Damage{{Name: u.name, Why: "cannot be read as manifests"}}
		}
		u.faults = nil
		u.result.Warnings = nil
	}
}

func isKustomization(name string) bool {
	return slices.Contains(konfig.RecognizedKustomizationFileNames(), name)
}

// isLitter recognises Git's folder, the inner folders of a mounted volume, macOS's resource forks and Emacs's locks.
func isLitter(name string) bool {
	return name == ".git" || strings.HasPrefix(name, "..") || strings.HasPrefix(name, "._") || strings.HasPrefix(name, ".#")
}
