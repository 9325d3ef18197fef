package flux

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/gotk"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/ownership"
	"github.com/trueup-gitops/trueup/internal/redact"
	"github.com/trueup-gitops/trueup/internal/sops"
)

// Inputs is what Flux reads from the cluster to build.
type Inputs struct {
	vars     map[string]string
	ageKeys  map[string]string
	services *sops.Services
	// secretVars are the variables whose values came from a Secret.
	secretVars map[string]bool
	secrets    redact.Secrets
	written    time.Time
}

// Digest changes when a build could.
func (in Inputs) Digest() string { return object.Digest([]any{in.vars, in.ageKeys}) }

// Secrets returns the values of the secret variables.
func (in Inputs) Secrets() (values []string) {
	for name := range in.secretVars {
		values = append(values, in.vars[name])
	}
	return values
}

func readerOf(client *cluster.Client) gotk.Reader {
	return func(ctx context.Context, id object.ID) (*unstructured.Unstructured, bool, error) {
		u, err := client.Get(ctx, cluster.Ref{Resource: cluster.Core(id.Kind, strings.ToLower(id.Kind)+"s"), Namespace: id.Namespace, Name: id.Name})
		return u, id.GroupKind() == object.Secret, err
	}
}

// Keys are trueup's own. AgeFile has those that Flux gets from its --sops-age-secret, and Services stand in for its cloud identity.
type Keys struct {
	AgeFile  string
	Services *sops.Services
}

// ReadKeys adds the keys, if the Kustomization decrypts.
func (in *Inputs) ReadKeys(ctx context.Context, k *Kustomization, read gotk.Reader, own Keys) error {
	if k.Spec.Decryption != nil {
		in.services = own.Services
	}
	switch decryption := k.Spec.Decryption; {
	case decryption != nil && decryption.SecretRef != nil:
		u, _, err := read.Required(ctx, object.ID{Kind: object.Secret.Kind, Namespace: k.Namespace, Name: decryption.SecretRef.Name})
		if err != nil {
			return fmt.Errorf("spec.decryption: %w", err)
		}
		in.ageKeys = gotk.Entries(u)
		maps.DeleteFunc(in.ageKeys, func(name, _ string) bool { return !strings.HasSuffix(name, ".agekey") })
	case decryption != nil:
		return in.ReadKeyFile(own.AgeFile)
	}
	return nil
}

// ReadKeyFile adds the age keys in a file, unless that is "".
func (in *Inputs) ReadKeyFile(file string) error {
	if file == "" {
		return nil
	}
	keys, err := os.ReadFile(file)
	if err != nil {
		return fmt.Errorf("--sops-age-key-file: %w", err)
	}
	in.ageKeys = map[string]string{file: string(keys)}
	return nil
}

// ReadVariables adds the variables. secretTexts are those in the Kustomization itself that are secret.
func (in *Inputs) ReadVariables(ctx context.Context, k *Kustomization, read gotk.Reader, secretTexts []string) error {
	in.vars = map[string]string{}
	in.secretVars = map[string]bool{}
	if k.Spec.PostBuild == nil {
		return nil
	}
	for _, from := range k.Spec.PostBuild.SubstituteFrom {
		get := read.Required
		if from.Optional {
			get = read
		}
		u, sensitive, err := get(ctx, object.ID{Kind: from.Kind, Namespace: k.Namespace, Name: from.Name})
		if err != nil {
			return fmt.Errorf("spec.postBuild.substituteFrom: %w", err)
		}
		if u == nil {
			continue
		}
		if written := ownership.LastWritten(u); written.After(in.written) {
			in.written = written
		}
		for name, value := range gotk.Entries(u) {
			in.set(name, value, sensitive)
		}
	}
	for name, value := range k.Spec.PostBuild.Substitute {
		in.set(name, value, slices.Contains(secretTexts, value))
	}
	return nil
}

func (in *Inputs) set(name, value string, secret bool) {
	in.vars[name] = value
	if secret {
		in.secretVars[name] = true
		in.secrets.Add(value)
	}
}
