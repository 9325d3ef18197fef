package object

import "regexp"

// generatedSuffix is the hash by which Kustomize names a generated object. It avoids vowels and their look-alikes.
var generatedSuffix = regexp.MustCompile(`-[2456789bcdfghkmt]{10}$`)

// Stem returns the identity that all generations of a generated ConfigMap or Secret share.
func Stem(id ID) (stem ID, generated bool) {
	stem = id
	stem.Name = generatedSuffix.ReplaceAllString(id.Name, "")
	return stem, stem != id && (id.GroupKind() == ConfigMap || id.GroupKind() == Secret)
}

// Succeeds reports whether two objects are generations of one.
func Succeeds(id, former ID) bool {
	stem, generated := Stem(id)
	formerStem, wasGenerated := Stem(former)
	return generated && wasGenerated && stem == formerStem
}

// NamingOpaque returns the objects that name a generated object whose content is unknown. Its true name is unknown
// too, as that ends in a hash of the content.
func NamingOpaque(manifests []*Manifest) map[ID]ID {
	naming := map[ID]ID{}
	for _, opaque := range manifests {
		if _, generated := Stem(opaque.ID); !generated || !opaque.IsOpaque() {
			continue
		}
		for _, m := range manifests {
			if !m.IsOpaque() && m.Mentions(opaque.Name) {
				naming[m.ID] = opaque.ID
			}
		}
	}
	return naming
}
