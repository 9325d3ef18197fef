// Package yamledit changes values in a YAML or JSON text, and leaves every other byte as it is.
package yamledit

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"github.com/trueup-gitops/trueup/internal/document"
	"github.com/trueup-gitops/trueup/internal/field"
)

// ErrNotFound means that the text has no mapping that was picked.
var ErrNotFound = errors.New("the file does not have it")

// maxSplices ends an edit that does not come to rest.
const maxSplices = 2000

// Rewrite changes the first mapping that pick accepts, given its line and value. change may alter the value that it is given.
func Rewrite(text []byte, pick func(line int, value map[string]any) bool, change func(map[string]any)) ([]byte, error) {
	const byteOrderMark = "\uFEFF"
	if !utf8.Valid(text) {
		return nil, errors.New("the file is not in UTF-8")
	}
	if bytes.Count(text, []byte("\r")) != bytes.Count(text, []byte("\r\n")) {
		return nil, errors.New("the file has lines that end in CR alone; save it with LF or CRLF")
	}
	body, hasMark := strings.CutPrefix(string(text), byteOrderMark)
	e, err := parse(body)
	if err != nil {
		return nil, err
	}
	var want map[string]any
	at := slices.IndexFunc(e.objects, func(node *yaml.Node) bool {
		value, _ := document.Value(node) // What cannot be read is not picked.
		want, _ = value.(map[string]any)
		return want != nil && pick(node.Line, want)
	})
	if at < 0 {
		return nil, ErrNotFound
	}
	change(want)
	// One splice at a time spares working out how they overlap.
	for range maxSplices {
		e.learnStyle(e.objects[at])
		next, err := e.firstSplice(place{node: e.objects[at], owner: -1}, want)
		switch {
		case err != nil:
			return nil, err
		case next == nil && hasMark:
			return []byte(byteOrderMark + e.text), nil
		case next == nil:
			return []byte(e.text), nil
		}
		if next.to == len(e.text) && strings.Contains(next.text, " |") { // A block of text needs the line break that the file lacks.
			next.text += "\n"
		}
		if e, err = parse(e.text[:next.from] + strings.ReplaceAll(next.text, "\n", e.newline) + e.text[next.to:]); err != nil || at >= len(e.objects) {
			break
		}
	}
	return nil, errors.New("the file is laid out in a way that cannot be edited in place")
}

// splice replaces a range of bytes.
type splice struct {
	from, to int
	text     string
}

// place is a node and what is around it.
type place struct {
	node *yaml.Node
	// key is nil for an item of a list, and for the top.
	key *yaml.Node
	// owner is the column of its key or dash, from 0. inFlow is set within brackets.
	owner  int
	inFlow bool
}

func (p place) isFlow() bool { return p.inFlow || p.node.Style&yaml.FlowStyle != 0 }

// children returns the values of a mapping, or the items of a list.
func (e *editor) children(p place) (children []place) {
	for i, node := range p.node.Content {
		switch {
		case p.node.Kind == yaml.SequenceNode && p.isFlow():
			children = append(children, place{node: node, inFlow: true})
		case p.node.Kind == yaml.SequenceNode:
			children = append(children, place{node: node, owner: e.column(e.dashOf(node))})
		case i%2 == 1:
			key := p.node.Content[i-1]
			children = append(children, place{node: node, key: key, owner: key.Column - 1, inFlow: p.isFlow()})
		}
	}
	return children
}

var errAnchor = errors.New("the value is shared through a YAML anchor")

// firstSplice returns nil if the node has the wanted value.
func (e *editor) firstSplice(p place, want any) (*splice, error) {
	have, err := document.Value(p.node)
	if err != nil || field.Equal(have, want) {
		return nil, err
	}
	if p.node.Kind == yaml.AliasNode || e.isAliased[p.node] {
		return nil, errAnchor
	}
	fields, _ := want.(map[string]any)
	items, _ := want.([]any)
	switch children := e.children(p); {
	case len(children) > 0 && p.node.Kind == yaml.MappingNode && len(fields) > 0:
		had, _ := have.(map[string]any)
		return e.spliceMapping(children, had, fields)
	case len(children) > 0 && p.node.Kind == yaml.SequenceNode && len(items) > 0:
		had, _ := have.([]any)
		return e.spliceList(children, had, items)
	}
	return e.replace(p, want), nil
}

// spliceMapping adds before it removes, so that the mapping is never empty.
func (e *editor) spliceMapping(children []place, have, want map[string]any) (*splice, error) {
	for _, key := range keysOf(want) {
		isOwn := slices.ContainsFunc(children, func(child place) bool { return child.key.Value == key })
		if merged, has := have[key]; !isOwn && (!has || !field.Equal(merged, want[key])) {
			return e.addAfter(children, map[string]any{key: want[key]}), nil
		}
	}
	for i, child := range children {
		value, isWanted := want[child.key.Value]
		switch {
		case child.key.ShortTag() == "!!merge":
			continue
		case !isWanted:
			return e.remove(children, i), nil
		}
		if next, err := e.firstSplice(child, value); next != nil || err != nil {
			return next, err
		}
	}
	return nil, errAnchor
}

func (e *editor) spliceList(children []place, have, want []any) (*splice, error) {
	i := 0
	for i < len(have) && i < len(want) && field.Equal(have[i], want[i]) {
		i++
	}
	comesIn := func(items []any, item any) bool {
		return slices.ContainsFunc(items, func(other any) bool { return isSameItem(item, other) })
	}
	switch {
	case i == len(have):
		return e.addAfter(children, want[i:i+1]), nil
	case i == len(want):
		return e.remove(children, i), nil
	case isSameItem(have[i], want[i]):
	case comesIn(have[i+1:], want[i]) && (len(have) > len(want) || !comesIn(want[i+1:], have[i])):
		return e.remove(children, i), nil
	case len(have) < len(want) || comesIn(want[i+1:], have[i]):
		return e.addBefore(children[i], want[i]), nil
	case len(have) > len(want):
		return e.remove(children, i), nil
	}
	return e.firstSplice(children[i], want[i])
}

func isSameItem(a, b any) bool {
	nameOf := func(item any) any { name, _ := field.Get(item, field.Named("name")); return name }
	return field.Equal(a, b) || (nameOf(a) != nil && field.Equal(nameOf(a), nameOf(b)))
}
