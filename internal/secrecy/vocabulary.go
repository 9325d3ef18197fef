package secrecy

import (
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/trueup-gitops/trueup/internal/object"
)

// Vocabulary has words that were there for anybody to read. A word is a run of letters and digits.
type Vocabulary map[string]bool

// Learn adds the words of every value below root, except for those values that are secrets or repeat one.
func (v Vocabulary) Learn(root any, secrets []string) {
	for _, text := range leavesOf(root) {
		if len(secrets) > 0 && (slices.Contains(secrets, text) || Repeats(text, secrets)) {
			continue
		}
		for word := range strings.FieldsFuncSeq(text, endsWord) {
			v[word] = true
		}
	}
}

// Covers reports whether the values below root have only known words.
func (v Vocabulary) Covers(root any) bool {
	for _, text := range leavesOf(root) {
		for word := range strings.FieldsFuncSeq(text, endsWord) {
			if !v[word] {
				return false
			}
		}
	}
	return true
}

func endsWord(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) }

func leavesOf(root any) (texts []string) {
	for _, node := range object.Walk(root) {
		if text, isText := textOf(node); isText {
			texts = append(texts, text)
		} else if node != nil && object.IsLeaf(node) {
			texts = append(texts, fmt.Sprint(node))
		}
	}
	return texts
}
