package chart

import (
	"encoding/base64"
	"maps"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/generated"
	"github.com/trueup-gitops/trueup/internal/object"
)

// Past is what a set brings to a rendering.
type Past struct {
	Memory Memory
	// Objects has those of the set's inventory, as Release.Locate names them.
	Objects map[object.ID]bool
	// Inherited has those of a Helm release that the set takes over.
	Inherited []object.ID
	// OnRecord is set if Memory has every generated value that those objects hold.
	OnRecord bool
	// FromEarlierTrueup is set if they were deployed by a trueup that recorded no values.
	FromEarlierTrueup bool
	// Regenerate has the objects whose values are to be made anew, as KIND/NAME.
	Regenerate []string
}

// Memory is what a set keeps between renderings of its chart. docs/reference/inventory.md describes its stored form.
type Memory struct {
	generated.Record
	ReadBack []ReadBack `json:"readBack,omitempty"`
	// Aliases has, for the digest of a manifest, the one under which the inventory has had that manifest all along.
	Aliases map[string]string `json:"aliases,omitempty"`
}

// IsEmpty reports whether there is nothing to keep.
func (m Memory) IsEmpty() bool { return m.Record.IsEmpty() && len(m.ReadBack)+len(m.Aliases) == 0 }

// ReadBack is a Secret or a ConfigMap that the chart looks up in order to keep its values, as it was last rendered.
type ReadBack struct {
	ID   object.ID         `json:"object"`
	Data map[string][]byte `json:"data,omitempty"`
	// AbsentIn is the revision of the release whose first rendering did not find the object, if there is one.
	AbsentIn int `json:"absentIn,omitempty"`
}

func readBackOf(o generated.Object) ReadBack {
	back := ReadBack{ID: o.ID, Data: map[string][]byte{}}
	for key, text := range generated.DataOf(o.Content) {
		back.Data[key] = []byte(text)
	}
	return back
}

func (b ReadBack) has(data map[string]string) bool {
	return maps.EqualFunc(b.Data, data, func(ours []byte, theirs string) bool { return string(ours) == theirs })
}

// asFound returns the object as lookup would.
func (b ReadBack) asFound() map[string]any {
	data := map[string]any{}
	for key, value := range b.Data {
		data[key] = string(value)
		if b.ID.GroupKind() == object.Secret {
			data[key] = base64.StdEncoding.EncodeToString(value)
		}
	}
	return map[string]any{"apiVersion": "v1", "kind": b.ID.Kind, "metadata": map[string]any{"name": b.ID.Name, "namespace": b.ID.Namespace}, "data": data}
}

// complete returns the live object with the keys that it has lost.
func (b ReadBack) complete(live *unstructured.Unstructured) (completed map[string]any, lacked bool) {
	completed = live.DeepCopy().Object
	data, _ := b.asFound()["data"].(map[string]any)
	present, _ := completed["data"].(map[string]any)
	maps.Copy(data, present)
	completed["data"] = data
	return completed, len(data) > len(present)
}
