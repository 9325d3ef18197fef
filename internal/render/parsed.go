package render

import (
	"errors"
	"slices"

	"github.com/trueup-gitops/trueup/internal/object"
)

// parsedFiles has the manifests of a folder's plain files, by the digest of each file's name and content.
// So an entry is never stale: a file that changes has another key, and another trueup has another cache file.
type parsedFiles map[string]parsedFile

type parsedFile struct {
	Manifests []object.Manifest
	// Contents has the JSON of each manifest.
	Contents [][]byte
	Warnings []string
}

// restore fills in a unit whose Inputs are set, and reports whether the cache has it.
func (p parsedFiles) restore(u *unit) bool {
	file, found := p[u.result.Inputs]
	for i, manifest := range file.Manifests {
		u.result.Manifests = append(u.result.Manifests, manifest.WithContent(file.Contents[i]))
	}
	u.result.Warnings = file.Warnings
	return found
}

// isKeepable reports whether the unit is a sound file that has no secret, and whose result depends on no other file.
// A large manifest is left out, as it would fill the cache.
func (u *unit) isKeepable() bool {
	unfit := func(m *object.Manifest) bool { return m.Sensitive || m.Content().Size() >= object.BulkySize }
	isSound := errors.Join(u.faults...) == nil && len(u.result.Damage) == 0 && len(u.result.Manifests) > 0
	return !u.kustomized && !u.hasAliases && isSound && !slices.ContainsFunc(u.result.Manifests, unfit)
}

// keep replaces the cache file if these units have anything that it lacks.
func (p parsedFiles) keep(cacheFile string, units []*unit) {
	isNew := func(u *unit) bool {
		_, found := p[u.result.Inputs]
		return !found && u.isKeepable()
	}
	if cacheFile == "" || !slices.ContainsFunc(units, isNew) {
		return
	}
	next := parsedFiles{}
	for _, u := range units {
		if !u.isKeepable() {
			continue
		}
		file := parsedFile{Warnings: u.result.Warnings}
		for _, manifest := range u.result.Manifests {
			file.Manifests = append(file.Manifests, *manifest)
			file.Contents = append(file.Contents, manifest.Content().Encoded())
		}
		next[u.result.Inputs] = file
	}
	writeCached(cacheFile, next)
}
