package helm

import (
	"cmp"
	"context"
	"fmt"

	"github.com/trueup-gitops/trueup/internal/chart"
	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/desired"
	"github.com/trueup-gitops/trueup/internal/object"
)

// FindRelease reads the record of a release that a set is to take over. It returns nil if none is installed.
func FindRelease(ctx context.Context, client *cluster.Client, namespace, name string) (*desired.HelmRelease, error) {
	at := place{namespace, name}
	all, err := at.versions(ctx, client)
	if err != nil {
		return nil, err
	}
	newest := all.newest()
	switch newest.status {
	case "", uninstalled:
		return nil, nil
	case deployed, failed, superseded:
	default:
		return nil, fmt.Errorf("the Helm release %s is %s; let Helm finish, or if it was interrupted, run helm rollback %s -n %s",
			at, newest.status, name, namespace)
	}
	ref := at.secret(cmp.Or(all.lastDeployed().number, newest.number))
	stored, err := readRecord(ctx, client, ref)
	if err != nil {
		return nil, err
	}
	objects, err := chart.Parse(stored.Manifest)
	if err != nil {
		return nil, damaged(ref, err)
	}
	found := &desired.HelmRelease{Revision: newest.number, Values: stored.Values}
	for _, o := range objects {
		found.Objects = append(found.Objects, object.IDOf(o.Unstructured))
	}
	return found, nil
}
