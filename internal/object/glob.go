package object

import (
	"path"
	"strings"
)

// Glob reports whether name matches the shell pattern, in which * also matches a slash, as managers' names have them.
func Glob(pattern, name string) bool {
	matched, _ := path.Match(withoutSlashes(pattern), withoutSlashes(name))
	return matched
}

// CheckGlob returns an error if pattern is malformed.
func CheckGlob(pattern string) error {
	_, err := path.Match(withoutSlashes(pattern), "")
	return err
}

func withoutSlashes(text string) string { return strings.ReplaceAll(text, "/", "\x00") }
