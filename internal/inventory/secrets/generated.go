package secrets

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/redact"
)

const (
	// generatedType is the Secret's type, and the key of the label that names its set.
	generatedType    = "trueup.gitops/generated"
	generatedKey     = "generated.json.gz"
	generatedVersion = "1"
	// maxGenerated bounds what a damaged Secret can make trueup unpack.
	maxGenerated = 64 << 20
)

// Generated is the Secret in which a set keeps the values that its chart generated. It is apart from the inventory, so
// that whoever may read that learns no secret.
type Generated struct {
	Cluster        *cluster.Client
	Namespace, Set string
}

func (g Generated) ref() cluster.Ref {
	return cluster.Ref{Resource: secretResource, Namespace: g.Namespace, Name: "trueup-generated-" + g.Set}
}

func (g Generated) String() string {
	return "the record of the chart's generated values, Secret " + g.Namespace + "/" + g.ref().Name
}

// Load decodes the record into content. It returns its resourceVersion, or "" if there is none.
func (g Generated) Load(ctx context.Context, content any) (version string, err error) {
	u, err := g.Cluster.Get(ctx, g.ref())
	if err != nil {
		return "", fmt.Errorf("cannot read %s: %w", g, err)
	} else if u == nil {
		return "", nil
	}
	data := object.SecretData(u.Object)
	if format := data[versionKey]; format != generatedVersion && format != "" {
		return "", fmt.Errorf("%s, has a format that is newer than this trueup reads; upgrade trueup", g)
	}
	if unpack([]byte(data[generatedKey]), content) != nil { // The message may quote a value.
		return "", fmt.Errorf("%s, is damaged; restore it from a backup, or delete it to have the values read from the live objects", g)
	}
	return u.GetResourceVersion(), nil
}

func unpack(packed []byte, content any) error {
	unzipper, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return err
	}
	text, err := io.ReadAll(io.LimitReader(unzipper, maxGenerated))
	if err != nil {
		return err
	}
	return json.Unmarshal(text, content)
}

// Save replaces the record that had the resourceVersion previous. If another run has got there first, it fails with
// inventory.ErrOutdated.
func (g Generated) Save(ctx context.Context, content any, previous string) (err error) {
	var packed bytes.Buffer
	zipper := gzip.NewWriter(&packed)
	if err := errors.Join(json.NewEncoder(zipper).Encode(content), zipper.Close()); err != nil {
		return err
	}
	if packed.Len() > corev1.MaxSecretSize-len(generatedVersion) {
		return fmt.Errorf("%s, would be larger than a Secret can be; give some of the values in --values", g)
	}
	data := map[string][]byte{versionKey: []byte(generatedVersion), generatedKey: packed.Bytes()}
	if previous == "" {
		_, err = g.Cluster.Create(ctx, g.ref(), &corev1.Secret{
			TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"},
			ObjectMeta: metav1.ObjectMeta{Name: g.ref().Name, Namespace: g.Namespace, Labels: map[string]string{generatedType: g.Set}},
			Type:       generatedType, Data: data,
		}, cluster.Write{Manager: manager})
	} else {
		patch := map[string]any{"metadata": map[string]string{"resourceVersion": previous}, "data": data}
		_, err = g.Cluster.Patch(ctx, g.ref(), types.MergePatchType, patch, cluster.Write{Manager: manager})
	}
	switch {
	case apierrors.IsConflict(err), apierrors.IsAlreadyExists(err), previous != "" && apierrors.IsNotFound(err):
		return inventory.ErrOutdated
	case err != nil:
		return fmt.Errorf("cannot write %s: %w", g, redact.Secrets{base64.StdEncoding.EncodeToString(packed.Bytes())}.Error(err))
	}
	return nil
}

// Remove deletes the record of a set that has no objects left.
func (g Generated) Remove(ctx context.Context) error {
	if err := g.Cluster.Delete(ctx, g.ref(), "", "", cluster.Deletion{}); err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("cannot delete %s: %w", g, err)
	}
	return nil
}
