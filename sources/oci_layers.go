package sources

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/trueup-gitops/trueup/internal/tree"
)

const (
	titleAnnotation     = "org.opencontainers.image.title"
	unpackAnnotation    = "io.deis.oras.content.unpack"
	emptyMediaType      = "application/vnd.oci.empty.v1+json"
	chartMediaType      = "application/vnd.cncf.helm.chart.content.v1.tar+gzip"
	provenanceMediaType = "application/vnd.cncf.helm.chart.provenance.v1.prov"
	maxLayers           = 1000
)

var archiveName = regexp.MustCompile(`(?i)\.(tar|tgz|tar\.gz|tar\.zst)$`)

// manifest returns the manifest with this digest, or the only one in the index with this digest.
func (r *registry) manifest(ctx context.Context, reference name.Reference) (*v1.Manifest, error) {
	fetched, err := r.Get(ctx, reference)
	if err != nil {
		return nil, err
	}
	if fetched.MediaType.IsIndex() {
		index, err := v1.ParseIndexManifest(bytes.NewReader(fetched.Manifest))
		if err != nil {
			return nil, err
		}
		images := slices.DeleteFunc(index.Manifests, func(d v1.Descriptor) bool {
			return d.Annotations["vnd.docker.reference.type"] == "attestation-manifest"
		})
		if len(images) != 1 || images[0].MediaType.IsIndex() {
			return nil, fmt.Errorf("it is an index of %d manifests; name one of them by digest", len(images))
		}
		if fetched, err = r.Get(ctx, reference.Context().Digest(images[0].Digest.String())); err != nil {
			return nil, err
		}
	}
	return v1.ParseManifest(bytes.NewReader(fetched.Manifest))
}

// unpack writes every layer in order, unless asFlux selects one. Skipping one that it does not understand would get objects pruned.
func (r *registry) unpack(ctx context.Context, digest name.Digest, writer *tree.Writer, asFlux *fluxSelection) error {
	manifest, err := r.manifest(ctx, digest)
	if err == nil && asFlux != nil {
		manifest.Layers, err = asFlux.layerOf(manifest.Layers)
	}
	if err != nil {
		return err
	}
	if len(manifest.Layers) == 0 || len(manifest.Layers) > maxLayers {
		return fmt.Errorf("it has %d layers; between 1 and %d can be read", len(manifest.Layers), maxLayers)
	}
	var downloaded int64
	for i, layer := range manifest.Layers {
		downloaded += max(layer.Size, 0)
		if layer.Size > 2*writer.MaxSize+packAllowance || downloaded > 2*writer.MaxSize+packAllowance {
			return tree.TooLarge(writer.MaxSize)
		}
		if err := r.readBlob(ctx, digest.Repository, layer, func(content io.Reader) error { return unpackLayer(writer, layer, content) }); err != nil {
			return fmt.Errorf("layer %d (%s): %w", i+1, layer.MediaType, err)
		}
	}
	return nil
}

func unpackLayer(writer *tree.Writer, layer v1.Descriptor, content io.Reader) error {
	title := layer.Annotations[titleAnnotation]
	switch {
	case layer.MediaType == emptyMediaType, layer.MediaType == provenanceMediaType:
		return nil
	case layer.MediaType == chartMediaType:
		return writer.Chart(content)
	case title == "", layer.Annotations[unpackAnnotation] == "true", archiveName.MatchString(title),
		strings.HasSuffix(string(layer.MediaType), "gzip"), strings.HasSuffix(string(layer.MediaType), "zstd"):
		err := writer.Archive(content)
		if errors.Is(err, tree.ErrNotArchive) {
			return errors.New("it is neither a tar archive nor a file with a name; push it with flux push artifact or oras push")
		}
		return err
	case strings.HasSuffix(strings.ToLower(title), ".zip"), strings.HasSuffix(strings.ToLower(title), ".gz"):
		return fmt.Errorf("%s is packed in a form that cannot be read; use a tar archive", title)
	}
	// oras pushes a file as it is, though its default media type says tar.
	return writer.File(title, layer.Size, content)
}

// readBlob passes a blob to read, and fails unless all of it has the descriptor's digest.
func (r *registry) readBlob(ctx context.Context, repository name.Repository, blob v1.Descriptor, read func(io.Reader) error) error {
	layer, err := r.Layer(ctx, repository.Digest(blob.Digest.String()))
	if err != nil {
		return err
	}
	stream, err := layer.Compressed()
	if err != nil {
		return err
	}
	defer stream.Close()
	hasher, err := v1.Hasher(blob.Digest.Algorithm)
	if err != nil {
		return err
	}
	content := io.TeeReader(io.LimitReader(stream, blob.Size), hasher)
	if err := read(content); err != nil {
		return err
	}
	if _, err := io.Copy(io.Discard, content); err != nil {
		return err
	}
	if fmt.Sprintf("%x", hasher.Sum(nil)) != blob.Digest.Hex {
		return fmt.Errorf("its content does not match its digest %s", blob.Digest)
	}
	return nil
}
