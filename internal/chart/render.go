package chart

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
	"text/template"
	"time"

	"helm.sh/helm/v4/pkg/chart/common"
	commonutil "helm.sh/helm/v4/pkg/chart/common/util"
	helmchart "helm.sh/helm/v4/pkg/chart/v2"
	chartutil "helm.sh/helm/v4/pkg/chart/v2/util"
	"helm.sh/helm/v4/pkg/engine"

	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/redact"
)

// Release is what a chart is rendered for.
type Release struct {
	Name, Namespace string
	// Previous is the revision that is upgraded, or 0 for an installation.
	Previous   int
	SkipSchema bool
}

// rendering is one call of Render, which runs the templates several times.
type rendering struct {
	chart   *Chart
	release Release
	values  Values
	cluster *lookups
}

// variant is how one run of the templates differs from the real one.
type variant struct {
	// probe is set for a run whose result is only compared. later puts its clock forward.
	probe, later bool
	// decoy has every secret replaced with another text.
	decoy bool
	// hidden objects seem not to exist, as before an installation.
	hidden map[object.ID]bool
	// unavailable has the API groups about which a question fails.
	unavailable []string
}

// Render returns the chart's objects, and those that its templates looked up and found. It only reads from the cluster.
func (c *Chart) Render(ctx context.Context, client *cluster.Client, release Release, values Values) ([]Object, map[object.ID]bool, error) {
	r := &rendering{chart: c, release: release, values: values, cluster: newLookups(client)}
	var objects []Object
	done := make(chan error, 1)
	go func() { // A template cannot be interrupted.
		if err := r.checkUnavailableAPIs(ctx); err != nil {
			done <- err
			return
		}
		var err error
		objects, err = r.runAndProbe(ctx)
		done <- r.masked(err)
	}()
	select {
	case <-ctx.Done():
		return nil, nil, fmt.Errorf("the chart %s did not finish rendering: %w", c.Name, ctx.Err())
	case err := <-done:
		return objects, r.cluster.lookedUp, err
	}
}

func (r *rendering) secrets() []string { return slices.Concat(r.values.Secrets, r.cluster.secrets) }

func (r *rendering) masked(err error) error {
	if err == nil {
		return nil
	}
	var secrets redact.Secrets
	for _, secret := range slices.Concat(r.secrets(), LikelySecrets(nil, r.values.Tree)) {
		secrets.Add(secret)
	}
	message := oneLine(secrets.Text(err.Error()))
	if r.cluster.fault != nil {
		return fmt.Errorf("what the chart looks up %w: %s", ErrFetch, message)
	}
	return errors.New(message)
}

func (r *rendering) run(ctx context.Context, v variant) ([]Object, error) {
	loaded, err := r.chart.load()
	if err != nil {
		return nil, err
	}
	tree := r.values.tree(v.decoy)
	if err := chartutil.ProcessDependencies(loaded, tree); err != nil {
		return nil, fmt.Errorf("%s: %w", r.chart.file("Chart.yaml"), err)
	}
	objects, err := r.definitions(loaded)
	if err != nil {
		return nil, err
	}
	scope, err := r.scope(ctx, loaded, tree, objects, v)
	if err != nil {
		return nil, err
	}
	texts, err := engine.Engine{CustomTemplateFuncs: r.functions(ctx, v)}.RenderWithContext(ctx, loaded, scope)
	if err != nil {
		return nil, errors.New(r.withSourcePaths(err.Error()))
	}
	for _, name := range slices.Sorted(maps.Keys(texts)) {
		if strings.HasSuffix(name, "NOTES.txt") {
			continue
		}
		made, err := r.parse(name, texts[name])
		if err != nil {
			return nil, err
		}
		objects = append(objects, made...)
	}
	return slices.DeleteFunc(objects, func(o Object) bool { return o.Meta().IdleHook() != "" }), nil
}

func (r *rendering) definitions(loaded *helmchart.Chart) ([]Object, error) {
	var objects []Object
	for _, file := range loaded.CRDObjects() {
		defined, err := r.parse(file.Filename, string(file.File.Data))
		if err != nil {
			return nil, err
		}
		for _, o := range defined {
			o.InCRDs = true
			// Two dependencies may bring the same CRD, of which Helm creates the first.
			if !slices.ContainsFunc(objects, func(known Object) bool { return object.IDOf(known.Unstructured) == object.IDOf(o.Unstructured) }) {
				objects = append(objects, o)
			}
		}
	}
	return objects, nil
}

func (r *rendering) parse(template, text string) ([]Object, error) {
	_, within, _ := strings.Cut(template, "/")
	objects, err := Parse(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", r.chart.file(within), err)
	}
	for i := range objects {
		objects[i].File = r.chart.file(within)
	}
	return objects, nil
}

// withSourcePaths rewrites the places in a message, which Helm begins with the chart's name.
func (r *rendering) withSourcePaths(message string) string {
	place := regexp.MustCompile(`(^|[\s("])` + regexp.QuoteMeta(r.chart.Name) + `/((templates|charts)/)`)
	dir := strings.TrimPrefix(path.Clean(r.chart.dir)+"/", "./")
	return place.ReplaceAllString(message, "${1}"+strings.ReplaceAll(dir, "$", "$$")+"${2}")
}

// scope returns what the templates see as the dot.
func (r *rendering) scope(ctx context.Context, loaded *helmchart.Chart, tree map[string]any, definitions []Object, v variant) (common.Values, error) {
	capabilities, err := r.cluster.capabilities(ctx, definitions)
	if err != nil {
		return nil, err
	}
	if wanted := loaded.Metadata.KubeVersion; wanted != "" && !chartutil.IsCompatibleRange(wanted, capabilities.KubeVersion.String()) {
		return nil, fmt.Errorf("%s: the chart needs Kubernetes %s, and the cluster is %s", r.chart.file("Chart.yaml"), wanted, capabilities.KubeVersion.Version)
	}
	upgrade := r.release.Previous > 0 && v.hidden == nil
	options := common.ReleaseOptions{
		Name: r.release.Name, Namespace: r.release.Namespace, Revision: r.release.Previous + 1, IsInstall: !upgrade, IsUpgrade: upgrade,
	}
	scope, err := commonutil.ToRenderValuesWithSchemaValidation(loaded, tree, options, capabilities, r.release.SkipSchema || v.probe)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", r.chart.file("values.schema.json"), err)
	}
	if len(v.unavailable) > 0 {
		scope["Capabilities"] = withUnavailable(capabilities, v.unavailable)
	}
	return scope, nil
}

func (r *rendering) functions(ctx context.Context, v variant) template.FuncMap {
	functions := template.FuncMap{"lookup": func(apiVersion, kind, namespace, name string) (map[string]any, error) {
		return r.cluster.lookUp(ctx, lookupKey{apiVersion, kind, namespace, name}, v)
	}}
	if v.later { // So that every part of a date differs.
		functions["now"] = func() time.Time { return time.Now().AddDate(1, 1, 1).Add(time.Hour + time.Minute + time.Second) }
	}
	return functions
}
