package yamledit

import (
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
)

func (e *editor) replace(p place, want any) *splice {
	from, to := e.start(p.node), e.end(p)
	hasBrackets := p.node.Style&yaml.FlowStyle != 0 && len(p.node.Content) > 0
	isOneWord := p.node.Kind == yaml.ScalarNode && !isBlockText(p.node) && !isEmpty(p.node)
	switch text, isText := want.(string); {
	case p.inFlow && isEmpty(p.node):
		return &splice{to, to, " " + e.flow(want)}
	case isText && isOneWord && p.node.Style&yaml.DoubleQuotedStyle != 0:
		return &splice{from, to, quote(text)}
	case isText && isOneWord && p.node.Style&yaml.SingleQuotedStyle != 0 && !strings.ContainsFunc(text, needsEscape):
		return &splice{from, to, "'" + strings.ReplaceAll(text, "'", "''") + "'"}
	case p.inFlow || hasBrackets:
		return &splice{from, to, e.flow(want)}
	case isOneWord && !e.needsLines(want):
		return &splice{from, to, scalar(want, false)}
	}
	textIndent := p.owner + e.step
	if isBlockText(p.node) {
		textIndent = e.textIndent(p)
	}
	head, rest, hasLines := strings.Cut(e.block(want, p.owner, textIndent, p.key == nil), "\n")
	from = e.afterHead(p)
	// A comment stays on the line of the key.
	if comment := trailingComment.FindString(e.text[from:e.lineEnd(from)]); isBlockText(p.node) {
		head += comment
	} else if hasLines {
		head += e.text[to:e.lineEnd(to)]
		to = e.lineEnd(to)
	}
	if hasLines {
		head += "\n" + rest
	}
	return &splice{from, to, head}
}

var trailingComment = regexp.MustCompile(`\s+#.*$`)

// addAfter appends the one field or item that more has.
func (e *editor) addAfter(children []place, more any) *splice {
	last := children[len(children)-1]
	end := e.end(last)
	if !last.inFlow {
		end = e.lineEnd(end)
		return &splice{end, end, "\n" + spaces(last.owner) + e.entries(more, last.owner)}
	}
	text := e.flow(more)
	return &splice{end, end, e.separator(last) + text[1:len(text)-1]}
}

func (e *editor) addBefore(next place, item any) *splice {
	at := e.head(next)
	if next.inFlow {
		return &splice{at, at, e.flow(item) + e.separator(next)}
	}
	entry := e.entries([]any{item}, next.owner)
	if !e.beginsLine(at) {
		return &splice{at, at, entry + "\n" + spaces(next.owner)}
	}
	// The comments above an item are about that item.
	for at = e.lineStart(at); at > 0 && strings.HasPrefix(e.text[e.lineStart(at-1):], spaces(next.owner)+"#"); {
		at = e.lineStart(at - 1)
	}
	return &splice{at, at, spaces(next.owner) + entry + "\n"}
}

// separator is as the one before a child within brackets.
func (e *editor) separator(child place) string {
	if at := e.head(child); e.beginsLine(at) {
		return ",\n" + e.text[e.lineStart(at):at]
	}
	return ", "
}

func (e *editor) beginsLine(at int) bool { return strings.TrimSpace(e.text[e.lineStart(at):at]) == "" }

var endOfItem = regexp.MustCompile(`^\s*,?\s*(#.*)?$`)

// remove is never asked for the only child.
func (e *editor) remove(children []place, i int) *splice {
	child := children[i]
	from, to := e.head(child), e.end(child)
	switch isLast := i == len(children)-1; {
	case child.inFlow && isLast && strings.Contains(e.text[e.end(children[i-1]):from], "#"): // The comment is about the item before.
		if e.beginsLine(from) && endOfItem.MatchString(e.text[to:e.lineEnd(to)]) {
			return &splice{from: e.lineStart(from), to: e.nextLine(to)}
		}
		return &splice{from: from, to: to}
	case child.inFlow && isLast:
		return &splice{from: e.end(children[i-1]), to: to}
	case child.inFlow || !e.beginsLine(from):
		return &splice{from: from, to: e.head(children[i+1])}
	}
	return &splice{from: e.lineStart(from), to: e.nextLine(to)}
}
