package document

import (
	"errors"
	"math"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// The limits on one document. The API server takes no object above 3 MiB, but a List holds many.
const (
	maxDocumentBytes = 16 << 20
	maxDepth         = 200
	maxAliasNodes    = 100_000
	maxAliasBytes    = 4 << 20
)

// ErrAliases means that a document's aliases expand beyond the limit.
var ErrAliases = errors.New("YAML aliases expand")

// Value returns the JSON value of a node: maps, lists, strings, int64, float64, bool and nil.
func Value(node *yaml.Node) (any, error) {
	value, _, err := Expand(node)
	return value, err
}

// Expand is Value, and also tells roughly how many bytes aliases added.
func Expand(node *yaml.Node) (value any, aliased int, err error) {
	var c converter
	value, err = c.value(node, place{})
	return value, c.aliasBytes + 4*c.aliasNodes, err
}

type converter struct{ aliasNodes, aliasBytes int }

// place is where a node stands.
type place struct {
	depth   int
	aliased bool
	// key and parentKey are the nearest two map keys above the node.
	key, parentKey string
}

func tooDeep(node *yaml.Node) error {
	return Errorf(node.Line, "nested more than %d levels deep", maxDepth)
}

func (c *converter) value(node *yaml.Node, at place) (any, error) {
	if at.depth++; at.depth > maxDepth {
		return nil, tooDeep(node)
	}
	if node.Kind == yaml.AliasNode {
		node, at.aliased = node.Alias, true
	}
	if err := c.count(node, at.aliased); err != nil {
		return nil, err
	}
	switch node.Kind {
	case yaml.MappingNode:
		return c.mapping(node, at)
	case yaml.SequenceNode:
		list := make([]any, len(node.Content))
		for i, item := range node.Content {
			var err error
			if list[i], err = c.value(item, at); err != nil {
				return nil, err
			}
		}
		return list, nil
	}
	return scalar(node, at)
}

func (c *converter) count(node *yaml.Node, aliased bool) error {
	if !aliased {
		return nil
	}
	c.aliasNodes++
	c.aliasBytes += len(node.Value)
	if c.aliasNodes > maxAliasNodes || c.aliasBytes > maxAliasBytes {
		return Errorf(node.Line, "%w to more than %d values or %d MiB", ErrAliases, maxAliasNodes, maxAliasBytes>>20)
	}
	return nil
}

func (c *converter) mapping(node *yaml.Node, at place) (map[string]any, error) {
	fields := make(map[string]any, len(node.Content)/2)
	var merges []*yaml.Node
	for i := 0; i+1 < len(node.Content); i += 2 {
		key := Resolved(node.Content[i])
		if key.Kind != yaml.ScalarNode {
			return nil, Errorf(key.Line, "a key is not a plain value; is this a template that was not rendered?")
		}
		if err := c.count(key, at.aliased || key != node.Content[i]); err != nil {
			return nil, err
		}
		if isMergeKey(key) {
			merges = append(merges, node.Content[i+1])
			continue
		}
		if _, twice := fields[key.Value]; twice {
			return nil, Errorf(node.Content[i].Line, "duplicate key %q; remove one, or put --- between two objects", key.Value)
		}
		var err error
		if fields[key.Value], err = c.value(node.Content[i+1], place{at.depth, at.aliased, key.Value, at.key}); err != nil {
			return nil, err
		}
	}
	for _, merge := range merges {
		if err := c.mergeInto(fields, merge, at); err != nil {
			return nil, err
		}
	}
	return fields, nil
}

func (c *converter) mergeInto(fields map[string]any, merge *yaml.Node, at place) error {
	value, err := c.value(merge, at)
	if err != nil {
		return err
	}
	sources, isList := value.([]any)
	if !isList {
		sources = []any{value}
	}
	for _, source := range sources {
		inherited, ok := source.(map[string]any)
		if !ok {
			return Errorf(merge.Line, "<< takes a mapping or a list of mappings")
		}
		for key, value := range inherited {
			if _, overridden := fields[key]; !overridden {
				fields[key] = value
			}
		}
	}
	return nil
}

func scalar(node *yaml.Node, at place) (any, error) {
	switch node.ShortTag() {
	case "!!null":
		return nil, nil
	case "!!str":
		if truth, isBoolean := oldBooleans[node.Value]; isBoolean && node.Style == 0 && !at.holdsText() {
			return truth, nil
		}
		return node.Value, nil
	case "!!timestamp", "!!merge":
		return node.Value, nil
	case "!!binary":
		return strings.Join(strings.Fields(node.Value), ""), nil
	case "!!int":
		if number, err := strconv.ParseInt(node.Value, 10, 64); err == nil && strconv.FormatInt(number, 10) == node.Value {
			return number, nil
		}
	case "!!bool", "!!float":
	default:
		return nil, Errorf(node.Line, "a value has an unknown YAML tag; quote a value that starts with !")
	}
	var value any
	if node.Decode(&value) != nil {
		return nil, Errorf(node.Line, "a value does not fit its YAML tag")
	}
	switch number := value.(type) {
	case int:
		return int64(number), nil
	case uint64:
		return float64(number), nil
	case float64:
		if math.IsInf(number, 0) || math.IsNaN(number) {
			return nil, Errorf(node.Line, "JSON has no infinity or NaN; quote the value")
		}
	}
	return value, nil
}

// oldBooleans are booleans to kubectl, which reads YAML 1.1, and strings to Kustomize, which reads 1.2.
// They are read as booleans except where Kubernetes takes only text, so that files written for either work.
var oldBooleans = map[string]bool{
	"y": true, "Y": true, "yes": true, "Yes": true, "YES": true, "on": true, "On": true, "ON": true,
	"n": false, "N": false, "no": false, "No": false, "NO": false, "off": false, "Off": false, "OFF": false,
}

func (at place) holdsText() bool {
	switch at.key {
	case "name", "namespace", "key", "value", "values", "args", "command":
		return true
	}
	switch at.parentKey {
	case "labels", "annotations", "matchLabels", "selector", "nodeSelector", "data", "stringData":
		return true
	}
	return false
}
