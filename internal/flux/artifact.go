package flux

import (
	"cmp"
	"context"
	_ "crypto/sha512" // Artifacts may be digested with SHA-384 or SHA-512.
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/opencontainers/go-digest"
	"github.com/zeebo/blake3"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/gotk"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/tree"
	"github.com/trueup-gitops/trueup/internal/web"
)

type artifact struct {
	Source                object.ID
	URL, Revision, Digest string
}

// artifact reads what the Kustomization's source offers now. All of Flux's source kinds state it alike.
func (k *Kustomization) artifact(ctx context.Context, client *cluster.Client) (artifact, error) {
	id := k.SourceID()
	ref, err := client.Ref(id, "")
	if err != nil {
		return artifact{}, fmt.Errorf("%s: %w", id, err)
	}
	u, err := client.Get(ctx, ref)
	if err != nil {
		return artifact{}, fmt.Errorf("cannot read %s: %w", id, err)
	}
	if u == nil {
		return artifact{}, fmt.Errorf("its source, %s, does not exist", id)
	}
	return artifactOf(u)
}

// SourceID names the Kustomization's source.
func (k *Kustomization) SourceID() object.ID {
	source := k.Spec.SourceRef
	return object.ID{Group: gotk.SourceGroup, Kind: source.Kind, Namespace: cmp.Or(source.Namespace, k.Namespace), Name: source.Name}
}

func artifactOf(u *unstructured.Unstructured) (artifact, error) {
	id := object.IDOf(u)
	text := func(name string) string {
		value, _, _ := unstructured.NestedString(u.Object, "status", "artifact", name)
		return value
	}
	found := artifact{Source: id, URL: text("url"), Revision: text("revision"), Digest: text("digest")}
	if found.URL == "" {
		return artifact{}, fmt.Errorf("its source, %s, has no artifact yet", id)
	}
	return found, nil
}

var errArtifactGone = errors.New("source-controller no longer has the artifact")

var downloads = &http.Client{Transport: web.Retrying(web.Transport(nil))}

// hasherOf knows the algorithms of source-controller's --artifact-digest-algo.
func hasherOf(algorithm string) (hash.Hash, error) {
	if algorithm == "blake3" {
		return blake3.New(), nil
	}
	if known := digest.Algorithm(algorithm); known.Available() {
		return known.Hash(), nil
	}
	return nil, digest.ErrDigestUnsupported
}

// download unpacks the artifact into dir, and fails unless it has its digest.
func (a artifact) download(ctx context.Context, dir string, maxSize int64) error {
	algorithm, expected, _ := strings.Cut(a.Digest, ":")
	hasher, err := hasherOf(algorithm)
	if err != nil {
		return fmt.Errorf("the artifact's digest %q: %w", a.Digest, err)
	}
	address, err := url.Parse(a.URL)
	if err != nil {
		return err
	}
	override := "SOURCE_CONTROLLER_LOCALHOST"
	if strings.HasPrefix(address.Host, "source-watcher") {
		override = "SOURCE_WATCHER_LOCALHOST"
	}
	address.Host = cmp.Or(os.Getenv(override), address.Host)
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address.String(), nil)
	if err != nil {
		return err
	}
	response, err := downloads.Do(request)
	if err != nil {
		return fmt.Errorf("cannot download the artifact: %w; outside Flux's namespace, forward source-controller's port and set %s=localhost:PORT",
			err, override)
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusNotFound {
		return fmt.Errorf("%w %s", errArtifactGone, address)
	} else if response.StatusCode != http.StatusOK {
		return fmt.Errorf("cannot download the artifact %s: HTTP %d", address, response.StatusCode)
	}
	writer := tree.NewWriter(maxSize, filepath.Dir(dir))
	defer writer.Files.Close()
	content := io.TeeReader(io.LimitReader(response.Body, 2*maxSize+1<<20), hasher)
	if err = writer.Archive(content); err == nil {
		_, err = io.Copy(io.Discard, content)
	}
	if err == nil && hex.EncodeToString(hasher.Sum(nil)) != expected {
		err = fmt.Errorf("it does not match its digest %s", a.Digest)
	}
	if err == nil {
		err = writer.Files.CopyTo(dir)
	}
	if err != nil {
		return fmt.Errorf("the artifact %s: %w", address, err)
	}
	return nil
}
