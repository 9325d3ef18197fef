// Package helm is all that is particular to a Helm release as the owner of a set, whether helm-controller deploys it
// or the CLI. The desired state is the manifest in Helm's own record, so the guard renders nothing. The package also
// works out what helm-controller would do with a changed HelmRelease, for a preview.
package helm

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/object"
)

// maxRecord bounds an unpacked record. One that fills a Secret's 1 MiB rarely has a fifth of this.
const maxRecord = 64 << 20

var secrets = cluster.Core("Secret", "secrets")

// place is where a release's records are.
type place struct{ namespace, name string }

func (p place) String() string { return p.namespace + "/" + p.name }

func (p place) secret(version int) cluster.Ref {
	return cluster.Ref{Resource: secrets, Namespace: p.namespace, Name: fmt.Sprintf("sh.helm.release.v1.%s.v%d", p.name, version)}
}

// record is what trueup needs of one version of a release. Helm's SDK does not read it here: that keeps the whole
// chart, and sets no limit on what it unpacks.
type record struct {
	Namespace   string `json:"namespace"`
	Manifest    string `json:"manifest"`
	ApplyMethod string `json:"apply_method"`
	// Values are those that the user gave.
	Values map[string]any `json:"config"`
	Chart  struct {
		Values   map[string]any `json:"values"`
		Metadata struct {
			Name       string `json:"name"`
			Version    string `json:"version"`
			AppVersion string `json:"appVersion"`
		} `json:"metadata"`
		Templates []storedFile `json:"templates"`
		Files     []storedFile `json:"files"`
	} `json:"chart"`
	Hooks []struct {
		Manifest string `json:"manifest"`
	} `json:"hooks"`
}

type storedFile struct {
	Name string `json:"name"`
	Data []byte `json:"data"`
}

func (r record) serverSide() bool { return r.ApplyMethod == "ssa" }

// errDamaged marks a fault that reading the same record again will not end.
var errDamaged = errors.New("cannot be used")

func damaged(ref cluster.Ref, cause error) error {
	return fmt.Errorf("the release's record, Secret %s/%s, %w: %w; the next helm upgrade or rollback writes a new one",
		ref.Namespace, ref.Name, errDamaged, cause)
}

func readRecord(ctx context.Context, client *cluster.Client, ref cluster.Ref) (record, error) {
	secret, err := client.Get(ctx, ref)
	if err == nil && secret == nil {
		err = errors.New("it has just been deleted")
	}
	if err != nil {
		return record{}, fmt.Errorf("cannot read the release's record, Secret %s/%s: %w", ref.Namespace, ref.Name, err)
	}
	r, err := decodeRecord(object.StringAt(secret, "data", "release"))
	if err != nil {
		return record{}, damaged(ref, err)
	}
	return r, nil
}

// decodeRecord reads a Secret's value. Its errors quote none of it.
func decodeRecord(stored string) (r record, err error) {
	// Helm encodes the record, and the Secret does so again.
	buffered := bufio.NewReader(base64.NewDecoder(base64.StdEncoding, base64.NewDecoder(base64.StdEncoding, bytes.NewBufferString(stored))))
	var content io.Reader = buffered
	if magic, _ := buffered.Peek(2); string(magic) == "\x1f\x8b" {
		if content, err = gzip.NewReader(buffered); err != nil {
			return r, errors.New("it is damaged")
		}
	}
	data, err := io.ReadAll(io.LimitReader(content, maxRecord+1))
	switch {
	case len(data) > maxRecord:
		return r, fmt.Errorf("it is larger than %d MiB when unpacked", maxRecord>>20)
	case err != nil, json.Unmarshal(data, &r) != nil, r.Namespace == "":
		return record{}, errors.New("it is damaged")
	}
	return r, nil
}
