package generated

import (
	"encoding/base64"
	"fmt"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/object"
)

// Object is one object of a run of the templates.
type Object struct {
	// Slot says which document of which template it is, and so is the same in a run with other values.
	Slot string
	ID   object.ID
	// Content must not be changed. Two runs that render the same text may share it, which spares comparing it.
	Content *unstructured.Unstructured
}

// NameField is the field of an object's name.
const NameField = "/metadata/name"

// Fields returns every leaf of an object as text, by its JSON pointer. An item of a list that has a name goes by
// that, so that a new item does not move it. A Secret's values are decoded, and are all under data.
func Fields(u *unstructured.Unstructured) map[string]string {
	fields := map[string]string{}
	editFields(u, func(field, text string) string {
		fields[field] = text
		return text
	})
	return fields
}

// DataOf returns the values of a Secret or a ConfigMap, by their keys.
func DataOf(u *unstructured.Unstructured) map[string]string {
	data := map[string]string{}
	for field, text := range Fields(u) {
		if key, isData := strings.CutPrefix(field, "/data/"); isData && text != "" {
			data[key] = text
		}
	}
	return data
}

// editFields replaces each leaf with what edit returns for it. It writes nothing where that is the same.
func editFields(u *unstructured.Unstructured, edit func(field, text string) string) {
	isSecret := object.IDOf(u).GroupKind() == object.Secret
	editLeaves("", u.Object, func(field, text string) string {
		if key, isPlain := strings.CutPrefix(field, "/stringData/"); isSecret && isPlain {
			return edit("/data/"+key, text)
		}
		plain, err := base64.StdEncoding.DecodeString(text)
		if !isSecret || !strings.HasPrefix(field, "/data/") || err != nil {
			return edit(field, text)
		}
		if edited := edit(field, string(plain)); edited != string(plain) {
			return base64.StdEncoding.EncodeToString([]byte(edited))
		}
		return text
	})
}

var pointerEscape = strings.NewReplacer("~", "~0", "/", "~1")

func editLeaves(at string, node any, edit func(field, text string) string) (edited any, changed bool) {
	switch node := node.(type) {
	case nil:
	case map[string]any:
		for key, child := range node {
			if edited, changed := editLeaves(at+"/"+pointerEscape.Replace(key), child, edit); changed {
				node[key] = edited
			}
		}
	case []any:
		taken := map[string]bool{}
		for i, child := range node {
			step := nameOfItem(child)
			if step == "" || taken[step] {
				step = strconv.Itoa(i)
			}
			taken[step] = true
			if edited, changed := editLeaves(at+"/"+step, child, edit); changed {
				node[i] = edited
			}
		}
	default:
		before := fmt.Sprint(node)
		after := edit(at, before)
		_, wasText := node.(string)
		if number, err := strconv.ParseInt(after, 10, 64); err == nil && !wasText {
			return number, after != before
		}
		return after, after != before
	}
	return node, false
}

func nameOfItem(item any) string {
	fields, _ := item.(map[string]any)
	if name, _ := fields["name"].(string); name != "" {
		return "name=" + pointerEscape.Replace(name)
	}
	return ""
}
