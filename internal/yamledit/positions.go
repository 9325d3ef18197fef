package yamledit

import (
	"errors"
	"io"
	"regexp"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

// editor is one version of the text. The parser tells only where a node begins, so this file finds where it ends.
type editor struct {
	text    string
	newline string
	// lines has the offset of each line.
	lines []int
	// objects has the mappings that are documents, or items of a List.
	objects   []*yaml.Node
	isAliased map[*yaml.Node]bool
	style
}

func parse(text string) (*editor, error) {
	e := &editor{text: text, newline: "\n", lines: []int{0}, isAliased: map[*yaml.Node]bool{}}
	if strings.Contains(text, "\r\n") {
		e.newline = "\r\n"
	}
	for at, r := range text { // These are the line breaks that the parser counts.
		if r == '\n' || r == '\u0085' || r == '\u2028' || r == '\u2029' || (r == '\r' && !strings.HasPrefix(text[at:], "\r\n")) {
			e.lines = append(e.lines, at+utf8.RuneLen(r))
		}
	}
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var root yaml.Node
		if err := decoder.Decode(&root); errors.Is(err, io.EOF) {
			return e, nil
		} else if err != nil {
			return nil, errors.New("the file cannot be read as YAML") // The parser's message may quote a value.
		}
		e.collect(&root, true)
	}
}

func (e *editor) collect(node *yaml.Node, mayBeObject bool) {
	if node.Kind == yaml.AliasNode {
		e.isAliased[node.Alias] = true
	}
	isMapping := node.Kind == yaml.MappingNode
	if isMapping && mayBeObject {
		e.objects = append(e.objects, node)
	}
	for i, child := range node.Content {
		e.collect(child, mayBeObject && (!isMapping || (i%2 == 1 && node.Content[i-1].Value == "items")))
	}
}

// properties are a node's anchor and tag.
var properties = regexp.MustCompile(`^([&!]\S*\s+)*`)

func (e *editor) start(node *yaml.Node) int {
	at := e.lines[min(node.Line, len(e.lines))-1]
	for range node.Column - 1 {
		_, size := utf8.DecodeRuneInString(e.text[at:])
		at += size
	}
	return at
}

func (e *editor) lineStart(at int) int { return strings.LastIndexByte(e.text[:at], '\n') + 1 }

func (e *editor) column(at int) int { return utf8.RuneCountInString(e.text[e.lineStart(at):at]) }

// lineEnd returns the offset of the line's break.
func (e *editor) lineEnd(at int) int {
	if length := strings.IndexAny(e.text[at:], "\r\n"); length >= 0 {
		return at + length
	}
	return len(e.text)
}

func (e *editor) nextLine(at int) int {
	if length := strings.IndexByte(e.text[at:], '\n'); length >= 0 {
		return at + length + 1
	}
	return len(e.text)
}

var dashes = regexp.MustCompile(`^( *-( +|$))*`)

// dashOf looks further up if the item begins on a line of its own.
func (e *editor) dashOf(item *yaml.Node) int {
	for to := e.start(item); ; {
		from := e.lineStart(to)
		if at := strings.LastIndexByte(dashes.FindString(strings.TrimRight(e.text[from:to], "\r")), '-'); at >= 0 || from == 0 {
			return from + max(at, 0)
		}
		to = from - 1
	}
}

// head returns the offset of a child's key or dash, or within brackets of the item itself.
func (e *editor) head(p place) int {
	switch {
	case p.key != nil:
		return e.start(p.key)
	case p.inFlow:
		return e.start(p.node)
	}
	return e.dashOf(p.node)
}

// afterHead returns the offset after a child's colon or dash.
func (e *editor) afterHead(p place) int {
	if p.key == nil {
		return e.dashOf(p.node) + 1
	}
	keyEnd := e.end(place{node: p.key, inFlow: true})
	return keyEnd + strings.IndexByte(e.text[keyEnd:], ':') + 1
}

var (
	doubleQuoted = regexp.MustCompile(`(?s)^"(\\.|[^"\\])*"`)
	singleQuoted = regexp.MustCompile(`^'([^']|'')*'`)
	// closing is what may stand between the last item and its bracket.
	closing = regexp.MustCompile(`^([\s,]|#.*)*[\]}]`)
)

func isEmpty(node *yaml.Node) bool {
	return node.Kind == yaml.ScalarNode && node.Value == "" && node.Style == 0
}

func isBlockText(node *yaml.Node) bool { return node.Style&(yaml.LiteralStyle|yaml.FoldedStyle) != 0 }

// end returns the offset after a node's last character.
func (e *editor) end(p place) int {
	node, at := p.node, e.start(p.node)
	if isEmpty(node) {
		return e.afterHead(p)
	}
	at += len(properties.FindString(e.text[at:]))
	rest := e.text[at:]
	switch children := e.children(p); {
	case node.Kind == yaml.AliasNode:
		return at + 1 + len(node.Value)
	case node.Kind != yaml.ScalarNode && len(children) == 0:
		return at + 1 + len(closing.FindString(rest[1:]))
	case node.Kind != yaml.ScalarNode:
		last := e.end(children[len(children)-1])
		if node.Style&yaml.FlowStyle != 0 {
			last += len(closing.FindString(e.text[last:]))
		}
		return last
	case node.Style&yaml.DoubleQuotedStyle != 0:
		return at + len(doubleQuoted.FindString(rest))
	case node.Style&yaml.SingleQuotedStyle != 0:
		return at + len(singleQuoted.FindString(rest))
	case isBlockText(node):
		return e.endOfLines(at, e.textIndent(p))
	}
	// A plain text may be folded over several lines.
	for word := range strings.FieldsSeq(node.Value) {
		at += max(strings.Index(e.text[at:], word), 0) + len(word)
	}
	return min(at, len(e.text))
}

func indentOf(line string) int { return len(line) - len(strings.TrimLeft(line, " ")) }

// textIndent returns the indentation of a block of text.
func (e *editor) textIndent(p place) int {
	for line := range strings.Lines(e.text[e.nextLine(e.start(p.node)):]) {
		if strings.TrimSpace(line) != "" {
			own := indentOf(strings.TrimLeft(p.node.Value, "\n"))
			return max(indentOf(line)-own, p.owner+1)
		}
	}
	return p.owner + e.step
}

// endOfLines returns the end of the last line after at that has this indentation, or more.
func (e *editor) endOfLines(at, indent int) int {
	end := e.lineEnd(at)
	for next := e.nextLine(at); next < len(e.text); next = e.nextLine(next) {
		switch line := e.text[next:e.lineEnd(next)]; {
		case strings.TrimLeft(line, " ") == "" && len(line) <= indent:
		case indentOf(line) < indent:
			return end
		default:
			end = e.lineEnd(next)
		}
	}
	return end
}
