package render

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"path/filepath"
	"strings"

	"sigs.k8s.io/kustomize/api/resmap"

	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/redact"
)

// Built is the output of Kustomize.
type Built struct {
	resmap.ResMap
	files *sourceFS
}

// Build runs Kustomize on the folder that options name.
func Build(ctx context.Context, options Options) (*Built, error) {
	return (&renderer{Options: options}).build(ctx, options.Path, quoting{})
}

func (r *renderer) build(ctx context.Context, dir string, quoting quoting) (*Built, error) {
	built := &Built{}
	done := make(chan error, 1)
	go func() { done <- built.run(newSourceFS(ctx, r, quoting), dir) }() // Kustomize takes no context.
	var err error
	select {
	case <-ctx.Done():
		return nil, fmt.Errorf("kustomize build %s: %w", dir, ctx.Err())
	case err = <-done:
	}
	if built.files.unopened != nil && (err != nil || built.files.fault != nil) {
		return nil, built.files.unopened
	}
	if built.files.fault != nil {
		return nil, built.files.fault
	}
	if err != nil && strings.Contains(err.Error(), "--enable-helm") {
		return nil, fmt.Errorf("kustomize build %s: helmCharts is not supported; deploy the chart as a set of its own, with --chart or --path, "+
			"or pipe kustomize build --enable-helm to --source -", dir)
	}
	if err != nil {
		message := strings.NewReplacer(mountPoint+string(filepath.Separator), "", mountPoint, ".").Replace(err.Error())
		return nil, fmt.Errorf("kustomize build %s: %s", dir, built.Redact(withoutMarks.Replace(message)))
	}
	return built, nil
}

// run builds again if a download came between a kustomization's own schema and its use. Downloads are not repeated.
func (b *Built) run(files *sourceFS, dir string) (err error) {
	for {
		b.files = files
		b.ResMap, err = files.schema.kustomize(files, pathOf(dir))
		if !files.schema.lostExtension || files.fault != nil {
			return err
		}
		files = newSourceFS(files.ctx, files.renderer, files.quoting)
		files.downloads = b.files.downloads
	}
}

// Redact masks in message the Secret values that the build read. Kustomize's errors quote whole objects.
func (b *Built) Redact(message string) string { return b.files.secrets.Text(redact.URLs(message)) }

// Sensitive reports whether an object of this kind may hold values from a patch that was decrypted.
func (b *Built) Sensitive(kind string) bool {
	return b.files.decryptedKinds[kind] || b.files.decryptedKinds[""]
}

// Origin returns the file and line of the resource that id came from, or "". Kustomize may have added a prefix
// and a suffix to its name, and changed its namespace.
func (b *Built) Origin(id object.ID) string {
	best, bestScore := "", 0
	for _, candidate := range b.files.origins[id.Kind] {
		score := 2 * len(candidate.name)
		if candidate.namespace == id.Namespace {
			score++
		}
		if score > bestScore && strings.Contains(id.Name, candidate.name) {
			best, bestScore = candidate.place, score
		}
	}
	return best
}

func (r *renderer) kustomize(ctx context.Context, u *unit) {
	cacheFile := r.cacheFile("build", r.Cache.Revision, u.name)
	made, cached := readCached[output](cacheFile)
	if !cached {
		built, err := r.build(ctx, u.name, u.quoting)
		if err == nil {
			made, err = built.output(u.name)
		}
		if err != nil {
			u.faults = append(u.faults, err)
			return
		}
		if cacheFile != "" && !built.files.hasDecrypted && (r.Cache.MayHoldSecrets || !built.hasPlainSecret()) {
			writeCached(cacheFile, made)
		}
	}
	u.result.Damage = made.Damage
	u.result.Inputs = made.Inputs
	for _, resource := range made.Resources {
		content, err := object.Decode(resource.Content)
		if err != nil {
			u.faults = append(u.faults, fmt.Errorf("%s: %w", resource.Origin, err))
			continue
		}
		r.add(u, content.Object, resource.Origin, object.Secrecy{Sensitive: resource.Sensitive})
	}
}

func (b *Built) output(dir string) (output, error) {
	made := output{Damage: b.files.damage, Inputs: b.files.inputs.digest()}
	for _, built := range b.Resources() {
		origin := cmp.Or(b.Origin(object.ID{Kind: built.GetKind(), Namespace: built.GetNamespace(), Name: built.GetName()}), path.Join(dir, b.files.entryPoint))
		content, err := built.MarshalJSON()
		if err != nil {
			return made, fmt.Errorf("%s: %s", origin, b.Redact(err.Error()))
		}
		made.Resources = append(made.Resources, resource{Origin: origin, Sensitive: b.Sensitive(built.GetKind()), Content: content})
	}
	return made, nil
}

func (b *Built) hasPlainSecret() bool {
	for _, built := range b.Resources() {
		if built.GetKind() == object.Secret.Kind && built.Field("sops") == nil {
			return true
		}
	}
	return false
}
