package sources

import (
	"bytes"
	"context"
	"crypto"
	"crypto/ecdsa"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/secure-systems-lab/go-securesystemslib/dsse"
	"github.com/sigstore/sigstore/pkg/cryptoutils"
	"github.com/sigstore/sigstore/pkg/signature"
	"github.com/sigstore/sigstore/pkg/signature/payload"

	"github.com/trueup-gitops/trueup/internal/document"
)

const (
	signatureAnnotation = "dev.cosignproject.cosign/signature"
	bundleMediaType     = "application/vnd.dev.sigstore.bundle"
	inTotoPayloadType   = "application/vnd.in-toto+json"
	signPredicateType   = "https://sigstore.dev/cosign/sign/v1"
	maxSignatureBytes   = 1 << 20
	maxSignatures       = 100
)

type cosignKeys []signature.Verifier

func readCosignKeys(files []string) (cosignKeys, error) {
	var keys cosignKeys
	for _, file := range files {
		data, err := os.ReadFile(file)
		if err != nil {
			return nil, fmt.Errorf("--verify-key: %w", err)
		}
		text := document.Decode(data)
		before := len(keys)
		for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
			key, err := cryptoutils.UnmarshalPEMToPublicKey(pem.EncodeToMemory(block))
			if err != nil {
				continue
			}
			for _, hash := range hashesFor(key) {
				if verifier, err := signature.LoadVerifier(key, hash); err == nil {
					keys = append(keys, verifier)
				}
			}
		}
		if len(keys) == before {
			return nil, fmt.Errorf("--verify-key %s holds no cosign public key in PEM form, which an OCI source needs", file)
		}
	}
	return keys, nil
}

// hashesFor returns SHA-256, which cosign 2 uses with every key, and the hash that cosign 3 picks for larger curves.
func hashesFor(key crypto.PublicKey) []crypto.Hash {
	if curve, ok := key.(*ecdsa.PublicKey); ok && curve.Params().BitSize > 256 {
		return []crypto.Hash{crypto.SHA256, crypto.SHA384, crypto.SHA512}
	}
	return []crypto.Hash{crypto.SHA256}
}

func (k cosignKeys) accept(encodedSignature string, message []byte) bool {
	raw, err := base64.StdEncoding.DecodeString(encodedSignature)
	return err == nil && slices.ContainsFunc(k, func(key signature.Verifier) bool {
		return key.VerifySignature(bytes.NewReader(raw), bytes.NewReader(message)) == nil
	})
}

// verifyCosign checks that a key signed this very digest. It asks nobody but the registry.
func verifyCosign(ctx context.Context, r *registry, files []string, digest name.Digest) error {
	if len(files) == 0 {
		return nil
	}
	keys, err := readCosignKeys(files)
	if err != nil {
		return err
	}
	layers, lookupErr := r.signatures(ctx, digest)
	for _, layer := range layers[:min(len(layers), maxSignatures)] {
		var content []byte
		err := r.readBlob(ctx, digest.Repository, layer, func(blob io.Reader) (err error) {
			content, err = io.ReadAll(blob)
			return err
		})
		if err == nil && (keys.acceptSimple(layer, content, digest.DigestStr()) || keys.acceptBundle(content, digest.DigestStr())) {
			return nil
		}
		lookupErr = errors.Join(lookupErr, err)
	}
	if lookupErr != nil {
		return fmt.Errorf("cannot read the signatures of %s: %w", digest.DigestStr(), lookupErr)
	}
	return unverified(digest.DigestStr(), len(layers) > 0)
}

// signatures lists the layers of cosign 2's signature tag and of cosign 3's referrers.
func (r *registry) signatures(ctx context.Context, digest name.Digest) ([]v1.Descriptor, error) {
	holders := []name.Reference{digest.Tag(strings.Replace(digest.DigestStr(), ":", "-", 1) + ".sig")}
	referrers, err := remote.Referrers(digest, slices.Concat(r.options, []remote.Option{remote.WithContext(ctx), remote.Reuse(r.Puller)})...)
	if err == nil {
		var index *v1.IndexManifest
		if index, err = referrers.IndexManifest(); err == nil {
			// Registries disagree on the artifact type that they list, so every referrer is opened.
			for _, referrer := range index.Manifests[:min(len(index.Manifests), maxSignatures)] {
				if !referrer.MediaType.IsIndex() {
					holders = append(holders, digest.Digest(referrer.Digest.String()))
				}
			}
		}
	}
	var layers []v1.Descriptor
	for _, holder := range holders {
		manifest, holderErr := r.manifest(ctx, holder)
		if holderErr != nil {
			if statusCode(holderErr) != http.StatusNotFound {
				err = errors.Join(err, holderErr)
			}
			continue
		}
		for _, layer := range manifest.Layers {
			isSignature := layer.Annotations[signatureAnnotation] != "" || strings.HasPrefix(string(layer.MediaType), bundleMediaType)
			if isSignature && layer.Size <= maxSignatureBytes {
				layers = append(layers, layer)
			}
		}
	}
	return layers, err
}

// acceptSimple checks cosign 2's format: a payload that names the digest, with its signature in an annotation.
func (k cosignKeys) acceptSimple(layer v1.Descriptor, content []byte, digest string) bool {
	var claim payload.SimpleContainerImage
	return k.accept(layer.Annotations[signatureAnnotation], content) && json.Unmarshal(content, &claim) == nil &&
		claim.Critical.Type == payload.CosignSignatureType && claim.Critical.Image.DockerManifestDigest == digest
}

// acceptBundle checks cosign 3's format: a Sigstore bundle with an in-toto statement about the digest.
// An attestation by the same key, such as a failed scan, is no signature.
func (k cosignKeys) acceptBundle(content []byte, digest string) bool {
	var bundle struct {
		Envelope dsse.Envelope `json:"dsseEnvelope"`
	}
	if json.Unmarshal(content, &bundle) != nil || bundle.Envelope.PayloadType != inTotoPayloadType {
		return false
	}
	body, err := bundle.Envelope.DecodeB64Payload()
	isValid := func(s dsse.Signature) bool { return k.accept(s.Sig, dsse.PAE(inTotoPayloadType, body)) }
	if err != nil || !slices.ContainsFunc(bundle.Envelope.Signatures, isValid) {
		return false
	}
	type subject struct{ Digest map[string]string }
	var statement struct {
		PredicateType string
		Subject       []subject
	}
	algorithm, hex, _ := strings.Cut(digest, ":")
	return json.Unmarshal(body, &statement) == nil && statement.PredicateType == signPredicateType &&
		slices.ContainsFunc(statement.Subject, func(s subject) bool { return s.Digest[algorithm] == hex })
}
