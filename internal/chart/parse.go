package chart

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"

	"github.com/trueup-gitops/trueup/internal/object"
)

// Object is one object of a chart.
type Object struct {
	*unstructured.Unstructured
	// File is the template that made it, if that is known.
	File string
	// InCRDs is set if that is in crds/.
	InCRDs bool
	// Volatile has the JSON pointers of the values that Helm would generate anew, if another program deploys the chart.
	Volatile []string
	// Unforeseeable has the texts that were generated just now.
	Unforeseeable []string
	// FormerDigest is the one that the manifest has in an inventory with no release, if that is not its true one.
	FormerDigest string
	object.Secrecy
	// Public has the values of a sensitive object that no secret has made, if that is known and another program deploys it.
	Public map[string]any
}

// Contents returns the objects alone.
func Contents(objects []Object) []*unstructured.Unstructured {
	contents := make([]*unstructured.Unstructured, len(objects))
	for i, o := range objects {
		contents[i] = o.Unstructured
	}
	return contents
}

// Meta returns the object's labels and annotations.
func (o Object) Meta() object.Meta {
	return object.Meta{Labels: o.GetLabels(), Annotations: o.GetAnnotations()}
}

var sourceComment = regexp.MustCompile(`(?m)^# Source: (.+)$`)

// Parse reads a release's manifest, or a file of crds/, as Helm does, which is more lenient than trueup is with a source.
func Parse(text string) ([]Object, error) {
	var objects []Object
	documents := utilyaml.NewYAMLReader(bufio.NewReader(strings.NewReader(text)))
	for number := 1; ; number++ {
		document, err := documents.Read()
		if errors.Is(err, io.EOF) {
			return objects, nil
		}
		var found []*unstructured.Unstructured
		if err == nil {
			found, err = objectsIn(document)
		}
		if err != nil {
			return nil, errNoObject(number, err)
		}
		file := ""
		if match := sourceComment.FindSubmatch(document); match != nil {
			file = string(match[1])
		}
		for _, u := range found {
			objects = append(objects, Object{Unstructured: u, File: file})
		}
	}
}

var errNameless = errors.New("its kind or name is missing, or is no string")

// errNoObject leaves the parser's message out, as that may quote a value.
func errNoObject(number int, err error) error {
	return fmt.Errorf("document %d of its manifest is no Kubernetes object%s", number, causeOf(err))
}

var yamlLine = regexp.MustCompile(`line (\d+)`)

func causeOf(err error) string {
	if errors.Is(err, errNameless) {
		return ": " + err.Error()
	}
	match := yamlLine.FindStringSubmatch(err.Error())
	if match == nil {
		return ""
	}
	number, _ := strconv.Atoi(match[1])
	return fmt.Sprintf(": its line %d, as rendered, is not valid YAML", number)
}

func objectsIn(document []byte) (objects []*unstructured.Unstructured, err error) {
	data, err := yaml.YAMLToJSON(document)
	if err != nil {
		return nil, err
	}
	u, err := object.Decode(data)
	if err != nil || len(u.Object) == 0 {
		return nil, err
	}
	add := func(item runtime.Object) error {
		u, ok := item.(*unstructured.Unstructured)
		if !ok || u.GetKind() == "" || u.GetName()+u.GetGenerateName() == "" {
			return errNameless
		}
		objects = append(objects, u)
		return nil
	}
	switch {
	case u.IsList():
		err = u.EachListItem(add)
	case u.GetKind() != "List":
		err = add(u)
	}
	return objects, err
}
