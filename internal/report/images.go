package report

import (
	"regexp"
	"slices"
	"strings"

	"github.com/trueup-gitops/trueup/internal/list"
	"github.com/trueup-gitops/trueup/internal/object"
)

// imageName is loose, but rules out a mask, a sentence and a URL with a login.
var imageName = regexp.MustCompile(`^[a-z0-9][\w.:/-]{0,255}(@sha\d+:[0-9a-f]{32,128})?$`)

// Images returns those that the entry's fields take away and bring. What is hidden has none.
func (e Entry) Images() (former, images []string) {
	if e.GroupKind() == object.ConfigMap || e.GroupKind() == object.Secret {
		return nil, nil
	}
	for _, f := range e.Fields {
		if strings.HasPrefix(f.Path, ".spec") {
			isImage := strings.HasSuffix(f.Path, ".image") || strings.HasSuffix(f.Path, ".imageName")
			former = appendImages(former, f.Live, isImage)
			images = appendImages(images, f.Desired, isImage)
		}
	}
	lacking := func(all, others []string) []string {
		return slices.Compact(slices.Sorted(slices.Values(list.Where(all, func(image string) bool { return !slices.Contains(others, image) }))))
	}
	return lacking(former, images), lacking(images, former)
}

func appendImages(images []string, node any, isImage bool) []string {
	switch node := node.(type) {
	case string:
		if isImage && imageName.MatchString(node) {
			images = append(images, node)
		}
	case map[string]any:
		for key, child := range node {
			images = appendImages(images, child, key == "image")
		}
	case []any:
		for _, item := range node {
			images = appendImages(images, item, false)
		}
	}
	return images
}
