package render

import (
	"bytes"
	"fmt"
	"path"
	"regexp"
	"slices"

	gitconfig "github.com/go-git/go-git/v5/config"

	"github.com/trueup-gitops/trueup/internal/object"
)

var nothing = regexp.MustCompile(`^(\s|---|\.\.\.|(?i:null)|~|%YAML [\d.]+|\{\})*$`)

// IsBlank reports whether a file has neither a document nor a comment. {} is a document.
func IsBlank(text []byte) bool { return nothing.Match(text) && !bytes.Contains(text, []byte("{}")) }

// blank returns the damage of a file that has neither a document nor a comment. Commenting a manifest out is deliberate.
func blank(name string, text []byte, suspects string) []object.Damage {
	if !nothing.Match(text) {
		return nil
	}
	return []object.Damage{{Name: name, Why: "is empty", Suspects: suspects}}
}

// foreign returns the damage of a file with these documents, which are no manifests.
func foreign(name string, skipped []map[string]any, partial bool) []object.Damage {
	if len(skipped) == 0 {
		return nil
	}
	damage := object.Damage{Name: name, Why: "has a document with neither apiVersion nor kind", Partial: partial, Plausible: true}
	for _, content := range skipped {
		if content["sops"] != nil {
			damage.Why = "is encrypted as a whole; encrypt it as YAML, with sops --input-type yaml --output-type yaml, or list it in .sourceignore"
			damage.Suspects = "Secret" // Encrypting a file often renames it.
		}
		// An error message reads as a plain value, or as a mapping with one key.
		damage.Plausible = damage.Plausible && (partial || len(content) > 1) && content["sops"] == nil
	}
	return []object.Damage{damage}
}

// checkFetched refuses a Git LFS pointer, which would be taken for the file that it stands for.
func checkFetched(name string, data []byte) error {
	if bytes.HasPrefix(data, []byte("version https://git-lfs.github.com/spec/")) {
		return fmt.Errorf("%s is a Git LFS pointer, not the file itself; take it out of LFS, or list it in .sourceignore if it is not needed", name)
	}
	return nil
}

// emptySubmodules returns the submodules that a checkout lacks, as CI systems leave them out by default.
func (r *renderer) emptySubmodules() []object.Damage {
	names := slices.Clone(r.Submodules)
	modules := gitconfig.NewModules()
	if data, err := r.read(".gitmodules"); err == nil && modules.Unmarshal(data) == nil {
		for _, module := range modules.Submodules {
			names = append(names, path.Clean(module.Path))
		}
	}
	slices.Sort(names)
	var empty []object.Damage
	for _, name := range slices.Compact(names) {
		if _, entries, err := r.list(name); err == nil && len(entries) == 0 {
			empty = append(empty, object.Damage{Name: name, Why: "is a submodule that is not checked out; run git submodule update --init"})
		}
	}
	return empty
}
