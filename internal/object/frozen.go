package object

import (
	"bytes"

	"k8s.io/apimachinery/pkg/runtime"
)

// BulkySize is the encoded size from which an object's copies are worth avoiding.
const BulkySize = 64 << 10

// Frozen is an object that is kept for long, in the form that takes least memory. For most that is JSON, at a tenth
// of decoded maps. One that is mostly long strings stays decoded, as all its copies then share those.
type Frozen struct {
	encoded []byte
	decoded map[string]any
	size    int
}

// Freeze takes decoded JSON, which must not be changed afterwards, and its encoding.
func Freeze(decoded map[string]any, encoded []byte) Frozen {
	const bytesPerDecodedNode = 200
	if len(encoded) >= BulkySize && countNodes(decoded)*bytesPerDecodedNode < len(encoded)/4 {
		return Frozen{decoded: decoded, size: len(encoded)}
	}
	return Frozen{encoded: encoded, size: len(encoded)}
}

func countNodes(root any) (count int) {
	for range Walk(root) {
		count++
	}
	return count
}

// Size is that of the JSON, and 0 for the zero value.
func (f Frozen) Size() int { return f.size }

// Thaw returns a fresh copy, which is empty for the zero value.
func (f Frozen) Thaw() map[string]any {
	if f.decoded != nil {
		return runtime.DeepCopyJSON(f.decoded)
	}
	if f.size == 0 {
		return map[string]any{}
	}
	thawed, _ := Decode(f.encoded) // It is json.Marshal's own output.
	return thawed.Object
}

// JSON returns the encoding. It must not be changed.
func (f Frozen) JSON() []byte {
	if f.decoded != nil {
		return JSON(f.decoded)
	}
	return f.encoded
}

// Encoded returns the encoding if that is the form in which it is kept, and else nil.
func (f Frozen) Encoded() []byte { return f.encoded }

// mentions searches the form that is kept. The decoded one has few nodes, so a walk costs far less than encoding it.
func (f Frozen) mentions(word string) bool {
	if f.decoded == nil {
		return bytes.Contains(f.encoded, []byte(`"`+word+`"`))
	}
	for steps, node := range Walk(f.decoded) {
		if node == word || (len(steps) > 0 && steps[len(steps)-1].Key == word) {
			return true
		}
	}
	return false
}

// hasEmptyValue searches the form that is kept, as mentions does.
func (f Frozen) hasEmptyValue() bool {
	if f.decoded == nil {
		return bytes.Contains(f.encoded, []byte(":{}")) || bytes.Contains(f.encoded, []byte(":[]"))
	}
	for _, node := range Walk(f.decoded) {
		fields, isMap := node.(map[string]any)
		items, isList := node.([]any)
		if (isMap && len(fields) == 0) || (isList && len(items) == 0) {
			return true
		}
	}
	return false
}
