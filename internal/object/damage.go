package object

import "strings"

// Damage is a file, or a submodule's folder, that has something else where manifests may have been. That is no fault
// in itself, as a source may hold other YAML. It is one if an object that came from there would now be pruned.
type Damage struct {
	Name, Why string
	// Partial is set if the file has manifests too.
	Partial bool
	// Plausible is set if the content could be a file of some other tool, and is not plainly an accident.
	Plausible bool
	// Suspects is a kind, or AnyKind, whose objects may have come from here though they are recorded under another file.
	Suspects string
	// RecordedAs, if set, matches the name under which its objects are recorded.
	RecordedAs FilePattern
}

// FilePattern matches names by both of their ends. The zero value matches none.
type FilePattern struct{ Prefix, Suffix string }

// Matches reports whether a name has both ends.
func (p FilePattern) Matches(name string) bool {
	return p != FilePattern{} && strings.HasPrefix(name, p.Prefix) && strings.HasSuffix(name, p.Suffix)
}

// AnyKind is the value of Suspects where it is not known which objects a file gave, as for Kustomize or a values file.
const AnyKind = "*"
