package config

import (
	"cmp"
	"errors"
	"fmt"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/trueup-gitops/trueup/reconcile"
)

// loadCluster finds the cluster as kubectl does, and else from within a Pod.
func (f *flags) loadCluster() error {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath, rules.MigrationRules, rules.WarnIfAllMissing = f.kubeconfig, nil, false
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: f.context})
	// client-go would take the Pod's own account in place of a file that a CI job has left empty.
	if named, err := loader.RawConfig(); err == nil && f.kubeconfig != "" && len(named.Clusters) == 0 {
		return fmt.Errorf("--kubeconfig %s names no cluster; if it comes from a CI secret, check that this job may read that", f.kubeconfig)
	}
	cluster, err := loader.ClientConfig()
	if err == nil && f.Reconcile.Namespace == "" && f.Command == "" {
		f.Reconcile.Namespace, _, err = loader.Namespace()
	}
	if err == nil {
		cluster.Impersonate.UserName = cmp.Or(f.as, cluster.Impersonate.UserName)
		cluster.UserAgent = "trueup"
		f.Reconcile.Cluster = cluster
		return nil
	}
	// A bad flag is the likelier mistake, and the one that the user can see.
	withoutCluster := f.Reconcile
	withoutCluster.Cluster = &rest.Config{}
	if _, flagErr := reconcile.New(withoutCluster); flagErr != nil && f.Command == "" {
		return flagErr
	}
	if clientcmd.IsEmptyConfig(err) {
		return errors.New("no cluster is configured; pass --kubeconfig, or set KUBECONFIG")
	}
	return fmt.Errorf("cannot use the kubeconfig: %w; check --kubeconfig and --context", err)
}
