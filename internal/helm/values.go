package helm

import (
	"context"

	"github.com/fluxcd/pkg/chartutil"
	"github.com/go-logr/logr"
	"helm.sh/helm/v4/pkg/chart/common"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/trueup-gitops/trueup/internal/chart"
	"github.com/trueup-gitops/trueup/internal/gotk"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/redact"
	"github.com/trueup-gitops/trueup/internal/secrecy"
)

// ValuesFrom returns the objects that the release takes values from.
func (s *Spec) ValuesFrom() (ids []object.ID) {
	for _, from := range s.Spec.ValuesFrom {
		ids = append(ids, object.ID{Kind: from.Kind, Namespace: s.Namespace, Name: from.Name})
	}
	return ids
}

// Values composes the release's values with helm-controller's own library.
func (s *Spec) Values(ctx context.Context, read gotk.Reader) (chart.Values, error) {
	getter := &valuesGetter{read: read, sensitive: map[string]map[string]string{}}
	tree, err := chartutil.ChartValuesFromReferences(ctx, logr.Discard(), getter, s.Namespace, s.GetValues(), s.Spec.ValuesFrom...)
	values := chart.Values{Tree: tree}
	var hidden redact.Secrets
	for _, from := range s.Spec.ValuesFrom {
		text, secret := getter.sensitive[from.Kind+"/"+from.Name][from.GetValuesKey()]
		if !secret {
			continue
		}
		layer := common.Values{}
		if from.TargetPath == "" {
			layer, _ = common.ReadValues([]byte(text)) // The library has reported a fault.
		} else {
			_ = chartutil.ReplacePathValue(layer, "value", text)
		}
		values.Secrets = append(append(values.Secrets, text), secrecy.Texts(layer.AsMap())...)
	}
	for _, secret := range values.Secrets {
		hidden.Add(secret)
	}
	return values, hidden.Error(err)
}

// valuesGetter is the one method of a client that the library calls.
type valuesGetter struct {
	client.Client
	read gotk.Reader
	// sensitive has the entries of each such object that was read, by Kind/name.
	sensitive map[string]map[string]string
}

func (g *valuesGetter) Get(ctx context.Context, key client.ObjectKey, into client.Object, _ ...client.GetOption) error {
	kind := object.ConfigMap.Kind
	if _, isSecret := into.(*corev1.Secret); isSecret {
		kind = object.Secret.Kind
	}
	u, sensitive, err := g.read(ctx, object.ID{Kind: kind, Namespace: key.Namespace, Name: key.Name})
	if err != nil {
		return err
	}
	if u == nil {
		return apierrors.NewNotFound(schema.GroupResource{Resource: kind}, key.Name)
	}
	if sensitive {
		g.sensitive[kind+"/"+key.Name] = gotk.Entries(u)
	}
	return runtime.DefaultUnstructuredConverter.FromUnstructured(u.Object, into)
}
