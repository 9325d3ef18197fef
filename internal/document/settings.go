package document

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// This file reads trueup's own kinds of file, in which an unknown key is an error with its line.

// Reader takes the value of one node.
type Reader func(*yaml.Node) error

// ReadKind reads a file that has one document of this kind. keys has a reader for each key beyond those that name the kind.
func ReadKind(name string, data []byte, apiVersion, kind string, keys map[string]Reader) error {
	text, err := Text(name, data)
	if err != nil {
		return err
	}
	var roots []*yaml.Node
	err = Nodes(name, text, func(root *yaml.Node) error {
		roots = append(roots, root)
		_, err := Value(root) // It refuses duplicate keys and runaway aliases.
		return err
	})
	if err != nil {
		return err
	}
	if len(roots) != 1 {
		return fmt.Errorf("%s:1: expected one %s document, found %d", name, kind, len(roots))
	}
	var statedVersion, statedKind string
	readers := map[string]Reader{"apiVersion": Into(&statedVersion), "kind": Into(&statedKind), "metadata": func(*yaml.Node) error { return nil }}
	maps.Copy(readers, keys)
	err = Mapping(roots[0], readers)
	if err == nil && (statedVersion != apiVersion || statedKind != kind) {
		err = Errorf(roots[0].Line, "the file must start with apiVersion: %s and kind: %s", apiVersion, kind)
	}
	return InFile(name, err)
}

// Mapping gives the value of each key to its reader.
func Mapping(node *yaml.Node, readers map[string]Reader) error {
	known := strings.Join(slices.Sorted(maps.Keys(readers)), ", ")
	if node.Kind != yaml.MappingNode {
		return Errorf(node.Line, "expected a mapping with the keys %s", known)
	}
	for _, pair := range Pairs(node) {
		read, ok := readers[pair.Key.Value]
		if !ok {
			return Errorf(pair.Key.Line, "unknown key %q; the keys here are %s", pair.Key.Value, known)
		}
		if err := read(pair.Value); err != nil {
			return err
		}
	}
	return nil
}

// Sequence returns the reader of a list, which may be left empty.
func Sequence(readItem Reader) Reader {
	return func(node *yaml.Node) error {
		if node.Kind != yaml.SequenceNode && node.ShortTag() != "!!null" {
			return Errorf(node.Line, "expected a list")
		}
		for _, item := range node.Content {
			if err := readItem(Resolved(item)); err != nil {
				return err
			}
		}
		return nil
	}
}

// Scalar returns the reader of a single value. It adds the line to an error.
func Scalar(accept func(string) error) Reader {
	return func(node *yaml.Node) error {
		err := errors.New("expected a single value")
		if node.Kind == yaml.ScalarNode && node.ShortTag() != "!!null" {
			err = accept(node.Value)
		}
		if err != nil {
			return Errorf(node.Line, "%v", err)
		}
		return nil
	}
}

// Into returns the reader that stores a single value.
func Into(target *string) Reader {
	return Scalar(func(text string) error {
		*target = text
		return nil
	})
}
