package sources

import (
	"fmt"
	"regexp"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/trueup-gitops/trueup/internal/web"
)

// fluxSelection is what an OCIRepository takes of a repository.
type fluxSelection struct {
	tags *regexp.Regexp
	// layerType is a media type, or "" for the first layer.
	layerType string
}

// SelectAsFlux has an OCI source choose among only these tags, and read only the first layer of this type.
func (r *remoteSource) SelectAsFlux(tags *regexp.Regexp, layerType string) {
	if source, isOCI := r.origin.(*ociSource); isOCI {
		source.asFlux = &fluxSelection{tags: tags, layerType: layerType}
	}
}

func (s *fluxSelection) layerOf(layers []v1.Descriptor) ([]v1.Descriptor, error) {
	for _, layer := range layers {
		if s.layerType == "" || string(layer.MediaType) == s.layerType {
			return []v1.Descriptor{layer}, nil
		}
	}
	return nil, web.NoMatch(fmt.Sprintf("it has no layer of the type %q", s.layerType))
}
