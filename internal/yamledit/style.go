package yamledit

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"

	"github.com/trueup-gitops/trueup/internal/document"
	"github.com/trueup-gitops/trueup/internal/object"
)

// style is how an object is laid out, so that what is added looks the same.
type style struct {
	// step indents a mapping under its key, and listStep a list.
	step, listStep int
	isJSON         bool
}

func (e *editor) learnStyle(root *yaml.Node) {
	e.style = style{step: 2, isJSON: root.Style&yaml.FlowStyle != 0 && len(root.Content) > 0 && root.Content[0].Style&yaml.DoubleQuotedStyle != 0}
	known := map[yaml.Kind]bool{}
	var learn func(place)
	learn = func(p place) {
		children := e.children(p)
		if p.key != nil && !p.isFlow() && len(children) > 0 && !known[p.node.Kind] {
			known[p.node.Kind] = true
			if step := children[0].owner - p.owner; p.node.Kind == yaml.SequenceNode {
				e.listStep = step
			} else {
				e.step = step
			}
		}
		for _, child := range children {
			learn(child)
		}
	}
	learn(place{node: root})
}

// Encode writes a value as a YAML document of its own.
func Encode(value any) string { return style{step: 2}.entries(value, 0) + "\n" }

func spaces(count int) string { return strings.Repeat(" ", count) }

// keysOf puts first the keys that people write first.
func keysOf(fields map[string]any) []string {
	rank := func(key string) int {
		return -slices.Index([]string{"metadata", "name", "kind", "apiVersion", "op", "target"}, key)
	}
	return slices.SortedFunc(maps.Keys(fields), func(a, b string) int { return cmp.Or(rank(a)-rank(b), strings.Compare(a, b)) })
}

// entries writes the fields or items of a value that has some. The first line has no indentation.
func (s style) entries(value any, indent int) string {
	var lines []string
	fields, _ := value.(map[string]any)
	for _, key := range keysOf(fields) {
		lines = append(lines, scalar(key, false)+":"+s.block(fields[key], indent, indent+s.step, false))
	}
	items, _ := value.([]any)
	for _, item := range items {
		lines = append(lines, "-"+s.block(item, indent, indent+2, true))
	}
	return strings.Join(lines, "\n"+spaces(indent))
}

func (s style) needsLines(value any) bool {
	switch value := value.(type) {
	case map[string]any:
		return len(value) > 0
	case []any:
		return len(value) > 0
	case string:
		lines := strings.Split(strings.TrimSuffix(value, "\n"), "\n")
		isPlain := !strings.ContainsFunc(value, func(r rune) bool { return r != '\n' && r != '\t' && !unicode.IsGraphic(r) })
		// Blank lines at the end would need a header that also takes in those that follow in the file.
		return strings.Contains(value, "\n") && isPlain && strings.TrimSpace(lines[len(lines)-1]) != ""
	}
	return false
}

// block writes what follows a colon or a dash in the column owner.
func (s style) block(value any, owner, textIndent int, afterDash bool) string {
	text, isText := value.(string)
	_, isList := value.([]any)
	switch {
	case !s.needsLines(value):
		return " " + scalar(value, false)
	case isText:
		body, endsLine := strings.CutSuffix(text, "\n")
		written := " |"
		if strings.IndexAny(strings.TrimLeft(body, "\n"), " \t") == 0 { // The reader cannot then tell the indentation.
			written += strconv.Itoa(textIndent - owner)
		}
		if !endsLine {
			written += "-"
		}
		for line := range strings.SplitSeq(body, "\n") {
			if written += "\n"; line != "" {
				written += spaces(textIndent) + line
			}
		}
		return written
	case afterDash:
		return " " + s.entries(value, owner+2)
	case isList:
		return "\n" + spaces(owner+s.listStep) + s.entries(value, owner+s.listStep)
	}
	return "\n" + spaces(owner+s.step) + s.entries(value, owner+s.step)
}

// flow writes a value on one line.
func (s style) flow(value any) string {
	var parts []string
	switch value := value.(type) {
	case map[string]any:
		for _, key := range keysOf(value) {
			parts = append(parts, s.flow(key)+": "+s.flow(value[key]))
		}
		return "{" + strings.Join(parts, ", ") + "}"
	case []any:
		for _, item := range value {
			parts = append(parts, s.flow(item))
		}
		return "[" + strings.Join(parts, ", ") + "]"
	case string:
		if s.isJSON {
			return quote(value)
		}
	}
	return scalar(value, true)
}

func needsEscape(r rune) bool { return !unicode.IsPrint(r) }

// scalar quotes a text only if YAML would read it as something else.
func scalar(value any, inFlow bool) string {
	text, isText := value.(string)
	if !isText {
		return string(object.JSON(value))
	}
	if text == "" || strings.ContainsFunc(text, needsEscape) || (inFlow && strings.ContainsAny(text, ",[]{}?")) {
		return quote(text)
	}
	var read yaml.Node
	if yaml.Unmarshal([]byte("- "+text), &read) != nil || len(read.Content) != 1 || len(read.Content[0].Content) != 1 {
		return quote(text)
	}
	node := read.Content[0].Content[0]
	if back, _ := document.Value(node); node.ShortTag() != "!!str" || back != value {
		return quote(text)
	}
	return text
}

func quote(text string) string {
	var quoted strings.Builder
	encoder := json.NewEncoder(&quoted)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(text) // A text can always be encoded.
	return strings.TrimSuffix(quoted.String(), "\n")
}
