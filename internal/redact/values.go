package redact

import (
	"regexp"
	"strings"
)

// Elided stands for a value that is no secret, but is not for everybody.
const Elided = "…"

var (
	// fieldValue is how the API server quotes what it refuses, up to its reason or the next error.
	fieldValue = regexp.MustCompile(`((?:Invalid|Unsupported|Duplicate) value|Not found): (?:"(?:[^"\\]|\\.)*"|[^\s{\[]*[{\[].*[}\])]|[^\s:,\]]+)`)
	// quoted also takes the word before the quote. What a schema allows is nobody's value, and is taken whole.
	quoted = regexp.MustCompile(`supported values: (?:"[\w./-]*"(?:, )?)+|(\w*)([ :=(\[{,]+|^)("(?:[^"\\]|\\.)*"|'[^']*'|` + "`[^`]*`" + `)`)
	// namingWord is one after which a quote has the name of something.
	namingWord = regexp.MustCompile(`(?i)^(image|reference|container|name|namespace|field|key|kind|version|group|resource|user|webhook|policy|binding|` +
		`\w*policy|volume|secret|configmap|serviceaccount|persistentvolumeclaim|storageclass|service|deployment|statefulset|daemonset|job|apps|batch|io|` +
		`replicaset|pod|namespaces|secrets|configmaps|services|pods|serviceaccounts|tag|with|template|function|file)$`)
)

// Values returns another program's message without what it quotes, other than names. What it says without quotes stays.
func Values(message string) string {
	message = fieldValue.ReplaceAllString(URLs(message), "$1: "+Elided)
	return quoted.ReplaceAllStringFunc(message, func(match string) string {
		parts := quoted.FindStringSubmatch(match)
		word, gap := parts[1], parts[2]
		if strings.HasPrefix(match, "supported values: ") {
			return match
		}
		if namingWord.MatchString(word) && (gap == " " || (gap == "=" && word == "name")) {
			return match
		}
		return word + gap + Elided
	})
}

var setItem = regexp.MustCompile(`\[=(?:"(?:[^"\\]|\\.)*"|[^\]]*)\]`)

// Path returns the path of a field without the value that an item of a set goes by.
func Path(path string) string {
	if !strings.Contains(path, "[=") {
		return path
	}
	return setItem.ReplaceAllString(path, "["+Elided+"]")
}
