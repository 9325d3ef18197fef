package object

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
}

// AnyKind is the value of Suspects for Kustomize, which does not tell for certain which file an object came from.
const AnyKind = "*"
