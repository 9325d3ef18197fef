package object

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io"
	"strconv"
	"sync"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// Lenient has a decoder accept what Kubernetes' own does.
var Lenient = jsonv2.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))

var decoders = sync.Pool{New: func() any { return new(jsontext.Decoder) }}

var errNoObject = errors.New("the JSON is not one object")

// Decode reads an object from JSON as Kubernetes does, with integers as int64. It scans the text once, where
// Kubernetes' decoder does so twice, and this is most of what a pass without changes does.
func Decode(data []byte) (*unstructured.Unstructured, error) {
	decoder, _ := decoders.Get().(*jsontext.Decoder)
	defer decoders.Put(decoder)
	decoder.Reset(bytes.NewBuffer(data), Lenient)
	value, err := decodeValue(decoder)
	if err != nil {
		return nil, err
	}
	content, isObject := value.(map[string]any)
	if _, err := decoder.ReadToken(); !errors.Is(err, io.EOF) || (!isObject && value != nil) {
		return nil, errNoObject
	}
	return &unstructured.Unstructured{Object: content}, nil
}

func decodeValue(decoder *jsontext.Decoder) (any, error) {
	token, err := decoder.ReadToken()
	switch token.Kind() {
	case '{':
		return decodeFields(decoder)
	case '[':
		return decodeItems(decoder)
	case '"':
		return token.String(), nil
	case 't', 'f':
		return token.Bool(), nil
	case '0':
		if integer, err := strconv.ParseInt(token.String(), 10, 64); err == nil {
			return integer, nil
		}
		return strconv.ParseFloat(token.String(), 64)
	}
	return nil, err
}

func decodeFields(decoder *jsontext.Decoder) (map[string]any, error) {
	fields := map[string]any{}
	for {
		token, err := decoder.ReadToken()
		if err != nil || token.Kind() == '}' {
			return fields, err
		}
		name := token.String()
		if fields[name], err = decodeValue(decoder); err != nil {
			return nil, err
		}
	}
}

func decodeItems(decoder *jsontext.Decoder) ([]any, error) {
	items := []any{}
	for decoder.PeekKind() != ']' {
		item, err := decodeValue(decoder)
		if err != nil {
			return nil, err
		}
		items = append(items, item)
	}
	_, err := decoder.ReadToken()
	return items, err
}

// JSON encodes decoded JSON or a plain struct, which cannot fail.
func JSON(value any) []byte {
	data, _ := json.Marshal(value)
	return data
}

var asJSONDoes = jsonv2.JoinOptions(
	Lenient, jsonv2.Deterministic(true), jsontext.EscapeForHTML(true), jsontext.EscapeForJS(true),
	jsonv2.FormatNilMapAsNull(true), jsonv2.FormatNilSliceAsNull(true),
)

// Encode gives the bytes that JSON gives, in half the time. It is only for what Decode has made.
func Encode(decoded any) []byte {
	data, _ := jsonv2.Marshal(&decoded, asJSONDoes) // The library is fastest with a pointer to any.
	return data
}

// Digest returns 128 bits of the SHA-256 of value's JSON. Inventories store it, so it must never change.
func Digest(value any) string { return DigestOfJSON(JSON(value)) }

// DigestOfList is Digest of a list whose items are encoded already.
func DigestOfList(items ...[]byte) string {
	hash := sha256.New()
	hash.Write([]byte("["))
	for i, item := range items {
		if i > 0 {
			hash.Write([]byte(","))
		}
		hash.Write(item)
	}
	hash.Write([]byte("]"))
	return shortened(hash.Sum(nil))
}

func shortened(sum []byte) string {
	const digestSize = 16
	return hex.EncodeToString(sum[:digestSize])
}

// DigestOfJSON is Digest of a value that is encoded already.
func DigestOfJSON(data []byte) string {
	sum := sha256.Sum256(data)
	return shortened(sum[:])
}
