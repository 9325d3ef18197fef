// Package render turns a folder into validated manifests, each knowing its file and line.
package render

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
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
)

// Options say what to render and how.
type Options struct {
	// Files is the source. It must be an fs.ReadLinkFS if it has links, and no link out of it is followed.
	Files fs.FS
	// Path is the folder within it.
	Path             string
	Vars             map[string]string
	Keys             sops.Keys
	AllowRemoteBases bool
	// Submodules are those that a checkout around the source lists.
	Submodules []string
	Cache      BuildCache
}

// Result is what a folder holds.
type Result struct {
	Manifests []*object.Manifest
	// Unopened has the objects that no key opens, if the keys may pass over those.
	Unopened []*object.Manifest
	Warnings []string
	Damage   []object.Damage
	// Inputs is a digest of the files that were read, by name and content.
	Inputs string
}

type renderer struct {
	Options
	// aliased is how many bytes YAML aliases have added in all.
	aliased atomic.Int64
	parsed  parsedFiles
}

// unit is a file of manifests, or a folder for Kustomize.
type unit struct {
	name       string
	kustomized bool
	hasAliases bool
	quoting    quoting
	result     Result
	faults     []error
}

// Render reads every manifest. The error joins all faults that it finds.
func Render(ctx context.Context, options Options) (Result, error) {
	r := &renderer{Options: options}
	start := options.Start()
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
	cacheFile := r.cacheFile("files", r.Cache.Source, start)
	if known, found := readCached[parsedFiles](cacheFile); found {
		r.parsed = known
	}
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for _, u := range units {
		group.Go(func() error {
			u.quoting = quoting{}
			if u.kustomized {
				r.kustomize(ctx, u)
			} else if ctx.Err() == nil {
				r.readPlain(u)
			}
			return ctx.Err()
		})
	}
	if err := group.Wait(); err != nil {
		return Result{}, fmt.Errorf("rendering did not finish: %w", err)
	}
	r.parsed.keep(cacheFile, units)
	all := Result{Damage: r.emptySubmodules()}
	var faults []error
	var digests []string
	for _, u := range units {
		digests = append(digests, u.result.Inputs)
		all.Manifests = append(all.Manifests, u.result.Manifests...)
		all.Unopened = append(all.Unopened, u.result.Unopened...)
		all.Warnings = append(all.Warnings, u.result.Warnings...)
		all.Damage = append(all.Damage, u.result.Damage...)
		faults = append(faults, u.faults...)
	}
	all.Inputs = object.Digest(digests)
	return all, errors.Join(faults...)
}

// readPlain fills in a unit that is one file.
func (r *renderer) readPlain(u *unit) {
	data, err := r.read(u.name)
	if err != nil {
		u.faults = append(u.faults, err)
		if errors.Is(err, errTooLarge) {
			u.excuse()
		}
		return
	}
	u.result.Inputs = DigestOfFiles(map[string][]byte{u.name: data})
	if r.parsed.restore(u) {
		return
	}
	err = r.plain(u, data)
	u.faults = append(u.faults, err)
	u.excuse()
}

// Start returns Path in its plain form.
func (o Options) Start() string { return path.Clean(strings.TrimLeft(filepath.ToSlash(o.Path), "/")) }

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

// scan lists the units in dir. visited has the folders seen so far, as links can lead to one twice.
func (r *renderer) scan(dir string, visited map[string]bool) ([]*unit, error) {
	resolved, err := r.resolve(dir)
	if err != nil || visited[resolved] {
		return nil, err
	}
	visited[resolved] = true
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
		// A link that leads nowhere counts, and so does a file that cannot be examined. Either fails the build.
		info, err := o.lstat(path.Join(dir, name))
		if err != nil {
			return !errors.Is(err, fs.ErrNotExist)
		}
		return !info.IsDir()
	})
}

// toolsFile matches what editors and CI systems keep in a repository.
var toolsFile = regexp.MustCompile(`(^|/)\.(vscode|devcontainer|idea|zed|fleet|github|gitlab|gitlab-ci|` +
	`gitea|forgejo|circleci|buildkite|drone|woodpecker|travis|renovaterc)(/|\.)`)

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
