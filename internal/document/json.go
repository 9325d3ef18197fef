package document

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"strconv"

	"go.yaml.in/yaml/v3"
)

// jsonNodes reads JSON into YAML's nodes. YAML's own parser refuses surrogate pairs and several values in a row.
func jsonNodes(text []byte, visit func(*yaml.Node) error) error {
	r := &jsonReader{text: text, decoder: json.NewDecoder(bytes.NewReader(text)), line: 1}
	r.decoder.UseNumber()
	for len(bytes.TrimSpace(text[r.offset:])) > 0 {
		r.start = r.offset
		root, err := r.node(0)
		if err != nil {
			return err
		}
		if err := visit(root); err != nil {
			return err
		}
	}
	return nil
}

type jsonReader struct {
	text                []byte
	decoder             *json.Decoder
	start, offset, line int
}

func (r *jsonReader) token() (json.Token, error) {
	token, err := r.decoder.Token()
	offset := int(r.decoder.InputOffset())
	r.line += bytes.Count(r.text[r.offset:offset], []byte("\n"))
	r.offset = offset
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return nil, Errorf(r.line, "invalid JSON: the file ends too early")
	case err != nil:
		return nil, Errorf(r.line, "invalid JSON: look for a comment, a trailing or missing comma, or a wrong quote")
	case offset-r.start > maxDocumentBytes:
		return nil, Errorf(r.line, "the document is larger than %d MiB", maxDocumentBytes>>20)
	}
	return token, nil
}

func (r *jsonReader) node(depth int) (*yaml.Node, error) {
	token, err := r.token()
	if err != nil {
		return nil, err
	}
	node := &yaml.Node{Kind: yaml.ScalarNode, Line: r.line}
	switch token := token.(type) {
	case string:
		node.Tag, node.Value, node.Style = "!!str", token, yaml.DoubleQuotedStyle
	case json.Number:
		node.Value = token.String()
	case bool:
		node.Value = strconv.FormatBool(token)
	case nil:
		node.Value = "null"
	case json.Delim:
		if depth > maxDepth {
			return nil, tooDeep(node)
		}
		node.Kind = yaml.SequenceNode
		if token == '{' {
			node.Kind = yaml.MappingNode
		}
		for r.decoder.More() {
			child, err := r.node(depth + 1)
			if err != nil {
				return nil, err
			}
			node.Content = append(node.Content, child)
		}
		_, err = r.token()
	}
	return node, err
}
