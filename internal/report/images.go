package report

import (
	"regexp"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/trueup-gitops/trueup/internal/list"
	"github.com/trueup-gitops/trueup/internal/object"
)

// imageName is loose, but rules out a mask, a sentence and a URL with a login. It is too slow to compile at every start.
var imageName = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^[a-z0-9][\w.:/-]{0,255}(@sha\d+:[0-9a-f]{32,128})?$`)
})

// Images returns those that the entry's fields take away and bring. What is hidden has none.
func (e Entry) Images() (former, images []string) {
	if e.GroupKind() == object.ConfigMap || e.GroupKind() == object.Secret {
		return nil, nil
	}
	for _, f := range e.AllFields() {
		if strings.HasPrefix(f.Path, ".spec") {
			isImage := strings.HasSuffix(f.Path, ".image") || strings.HasSuffix(f.Path, ".imageName")
			former = appendImages(former, f.Live, isImage)
			images = appendImages(images, f.Desired, isImage)
		}
	}
	return ImageChange(former, images)
}

// ImageChange returns the images that only before has, and those that only after has.
func ImageChange(before, after []string) (former, images []string) {
	lacking := func(all, others []string) []string {
		return slices.Compact(slices.Sorted(slices.Values(list.Where(all, func(image string) bool { return !slices.Contains(others, image) }))))
	}
	return lacking(before, after), lacking(after, before)
}

// ImagesIn returns the images that an object names. The caller sees to it that the object is not hidden.
func ImagesIn(u *unstructured.Unstructured) []string {
	if u.GroupVersionKind().GroupKind() == object.CRD {
		return nil
	}
	return slices.Compact(slices.Sorted(slices.Values(appendImages(nil, u.Object["spec"], false))))
}

// ImagesOf returns those of a manifest, which may be nil. One that is hidden has none.
func ImagesOf(m *object.Manifest) []string {
	if m == nil || m.Sensitive || m.IsOpaque() || slices.Contains([]schema.GroupKind{object.ConfigMap, object.Secret, object.CRD}, m.GroupKind()) {
		return nil
	}
	return ImagesIn(m.Object())
}

func appendImages(images []string, node any, isImage bool) []string {
	switch node := node.(type) {
	case string:
		if isImage && imageName().MatchString(node) {
			images = append(images, node)
		}
	case map[string]any:
		for key, child := range node {
			images = appendImages(images, child, key == "image" || key == "imageName")
		}
	case []any:
		for _, item := range node {
			images = appendImages(images, item, false)
		}
	}
	return images
}
