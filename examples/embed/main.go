// Command embed runs trueup's engine once, with a source and a drift policy of its own.
// It applies one ConfigMap to the namespace of the current kubeconfig context:
//
//	go run ./examples/embed hello
package main

import (
	"context"
	"crypto/sha256"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strings"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/trueup-gitops/trueup/drift"
	"github.com/trueup-gitops/trueup/reconcile"
	"github.com/trueup-gitops/trueup/sources"
)

// greeting is a source that generates its manifest.
func greeting(text string) sources.Source {
	return sources.Func(func(_ context.Context, have, dir string) (string, error) {
		manifest := fmt.Appendf(nil, "{apiVersion: v1, kind: ConfigMap, metadata: {name: greeting}, data: {text: %q}}", text)
		revision := fmt.Sprintf("sha256:%x", sha256.Sum256(manifest))
		if revision == have {
			return revision, nil
		}
		return revision, os.WriteFile(filepath.Join(dir, "greeting.yaml"), manifest, 0o600)
	})
}

// spareOnCall lets an edit stand if it was made with --field-manager=on-call, and leaves the rest to the default.
func spareOnCall(_ context.Context, d drift.Drift) (drift.Decision, error) {
	for _, field := range d.Fields {
		if field.Manager == "on-call" {
			return drift.Decision{Action: drift.Report, Reason: "on-call changed " + field.Path}, nil
		}
	}
	return drift.Decision{}, nil
}

func main() {
	kubeconfig := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(clientcmd.NewDefaultClientConfigLoadingRules(), &clientcmd.ConfigOverrides{})
	cluster, err := kubeconfig.ClientConfig()
	if err != nil {
		log.Fatal(err)
	}
	namespace, _, err := kubeconfig.Namespace()
	if err != nil {
		log.Fatal(err)
	}
	reconciler, err := reconcile.New(reconcile.Options{
		Cluster:   cluster,
		Namespace: namespace,
		Name:      "greeting",
		Source:    greeting(strings.Join(os.Args[1:], " ")),
		Policy:    drift.PolicyFunc(spareOnCall),
	})
	if err != nil {
		log.Fatal(err)
	}
	reports, err := reconciler.Once(context.Background()) // Run would go on, and correct drift as it happens.
	if err != nil {
		log.Fatal(err)
	}
	for _, object := range reports[0].Objects {
		fmt.Println(object.Kind, object.Name, object.Action, object.Reason)
	}
}
