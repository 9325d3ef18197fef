package chart

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"sort"
	"strings"
	"text/template"

	"helm.sh/helm/v4/pkg/chart/common"
	commonutil "helm.sh/helm/v4/pkg/chart/common/util"
	helmchart "helm.sh/helm/v4/pkg/chart/v2"
	chartutil "helm.sh/helm/v4/pkg/chart/v2/util"
	"helm.sh/helm/v4/pkg/engine"
	releaseutil "helm.sh/helm/v4/pkg/release/v1/util"

	"github.com/trueup-gitops/trueup/internal/generated"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/secrecy"
)

// variant is how the templates are to be run. The zero value is as Helm would.
type variant struct {
	// asInstall renders the first revision, whatever the release's.
	asInstall bool
	// assumed has the answers that lookup gives in the place of the cluster's. An empty one means that the object is absent.
	assumed map[object.ID]map[string]any
	// hides is true of more Secrets and ConfigMaps that are to seem absent.
	hides func(object.ID) bool
	// decoy disguises the Secrets that are looked up, and the values in disguised.
	decoy     bool
	disguised []string
	// strict makes it an error to ask about an API that is down.
	strict bool
	// formerEnds ends each document as an earlier trueup did, without the line that Helm adds.
	formerEnds bool
}

var errTooMuchOutput = errors.New("too much output")

// templates returns the function that runs the templates once.
func (r *rendering) templates(v variant) generated.Render {
	return func(functions template.FuncMap) ([]generated.Object, error) {
		r.progress()
		functions["lookup"] = func(apiVersion, kind, namespace, name string) (map[string]any, error) {
			return r.cluster.lookUp(question{apiVersion, kind, namespace, name}, v)
		}
		texts, err := r.execute(functions, v)
		if err != nil {
			return nil, err
		}
		var objects []generated.Object
		size := 0
		for _, name := range slices.Sorted(maps.Keys(texts)) {
			if size += len(texts[name]); size > maxOutput {
				return nil, errTooMuchOutput
			}
			if strings.HasSuffix(name, "NOTES.txt") {
				continue
			}
			made, err := r.parse(output{name, texts[name], v.formerEnds})
			if err != nil {
				return nil, err
			}
			objects = append(objects, made...)
		}
		return objects, nil
	}
}

func (r *rendering) execute(functions template.FuncMap, v variant) (map[string]string, error) {
	loaded, err := r.Chart.load(r.Chart.Files) // Helm changes the chart and the values that it renders.
	if err != nil {
		return nil, err
	}
	tree := secrecy.Disguised(r.Values.Tree, v.disguised)
	if err := chartutil.ProcessDependencies(loaded, tree); err != nil {
		return nil, fmt.Errorf("%s: %w", r.Chart.file("Chart.yaml"), err)
	}
	if !r.checked {
		if err := r.readDefinitions(loaded); err != nil {
			return nil, err
		}
	}
	scope, err := r.scope(loaded, tree, v)
	if err != nil {
		return nil, err
	}
	r.checked = true
	texts, err := engine.Engine{CustomTemplateFuncs: functions}.RenderWithContext(context.Background(), loaded, scope)
	if err != nil {
		return nil, errors.New(r.withSourcePaths(err.Error()))
	}
	return texts, nil
}

func (r *rendering) readDefinitions(loaded *helmchart.Chart) error {
	r.definitions = nil
	known := map[object.ID]bool{}
	for _, file := range loaded.CRDObjects() {
		if r.Release.SkipCRDs {
			break
		}
		name := r.sourcePath(file.Filename)
		defined, err := Parse(string(file.File.Data))
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		for _, o := range defined {
			// Two dependencies may bring the same CRD, of which Helm creates the first.
			if id := object.IDOf(o.Unstructured); !known[id] {
				known[id] = true
				r.definitions = append(r.definitions, Object{Unstructured: o.Unstructured, File: name, InCRDs: true})
			}
		}
	}
	return nil
}

// sourcePath takes a name as Helm has it, which begins with the chart's.
func (r *rendering) sourcePath(name string) string {
	_, within, _ := strings.Cut(name, "/")
	return r.Chart.file(within)
}

// output is what one template has rendered.
type output struct {
	template, text string
	formerEnds     bool
}

var hookKey = regexp.MustCompile(`helm\.sh/hook["']?:`)

// parse splits a template's output as Helm does. The same text gives the very same objects, which spares comparing them.
func (r *rendering) parse(out output) ([]generated.Object, error) {
	if known, found := r.parsed[out]; found {
		return known, nil
	}
	documents := releaseutil.SplitManifests(out.text)
	order := releaseutil.BySplitManifestsOrder(slices.Collect(maps.Keys(documents)))
	sort.Sort(order)
	var objects []generated.Object
	for number, key := range order {
		// Helm adds a line to each document that is no hook, which shows in a block that is marked |+.
		text := documents[key]
		if out.formerEnds || hookKey.MatchString(text) {
			text = strings.TrimSuffix(text, "\n")
		}
		found, err := objectsIn([]byte(text + "\n"))
		if err != nil {
			return nil, fmt.Errorf("%s: %w", r.sourcePath(out.template), errNoObject(number+1, err))
		}
		for _, u := range found {
			slot := fmt.Sprintf("%s%s%d", r.sourcePath(out.template), slotMark, len(objects))
			objects = append(objects, generated.Object{Slot: slot, ID: r.Release.Locate(object.IDOf(u)), Content: u})
		}
	}
	r.parsed[out] = objects
	return objects, nil
}

// slotMark stands between the file and the number of an object's slot.
const slotMark = "#"

func fileOf(o generated.Object) string { return o.Slot[:strings.LastIndex(o.Slot, slotMark)] }

// withSourcePaths rewrites the places in a message, which Helm begins with the chart's name.
func (r *rendering) withSourcePaths(message string) string {
	place := regexp.MustCompile(`(^|[\s("])` + regexp.QuoteMeta(r.Chart.Name) + `/((templates|charts)/)`)
	dir := strings.TrimPrefix(path.Clean(r.Chart.Dir)+"/", "./")
	return place.ReplaceAllString(message, "${1}"+strings.ReplaceAll(dir, "$", "$$")+"${2}")
}

// scope returns what the templates see as the dot.
func (r *rendering) scope(loaded *helmchart.Chart, tree map[string]any, v variant) (common.Values, error) {
	capabilities := r.capabilities()
	if wanted := loaded.Metadata.KubeVersion; wanted != "" && !chartutil.IsCompatibleRange(wanted, capabilities.KubeVersion.String()) {
		return nil, fmt.Errorf("%s: the chart needs Kubernetes %s, and the cluster is %s", r.Chart.file("Chart.yaml"), wanted, r.Cluster.Version)
	}
	release := r.Release
	if v.asInstall {
		release.Number = 1
		release.Upgrade = false
	}
	options := common.ReleaseOptions{
		Name: release.Name, Namespace: release.Namespace, Revision: release.Number, IsInstall: !release.Upgrade, IsUpgrade: release.Upgrade,
	}
	scope, err := commonutil.ToRenderValuesWithSchemaValidation(loaded, tree, options, capabilities, release.SkipSchema || r.checked)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", r.Chart.file("values.schema.json"), err)
	}
	if v.strict {
		scope["Capabilities"] = withUnavailable(capabilities, r.Cluster.Unavailable)
	}
	return scope, nil
}

// capabilities has the chart's own crds/ too, as Helm installs those first.
func (r *rendering) capabilities() *common.Capabilities {
	versions := slices.Clone(r.Cluster.APIVersions)
	for _, crd := range r.definitions {
		kind, defined := object.DefinedBy(crd.Unstructured)
		for _, served := range defined.Versions {
			versions = append(versions, apiVersionsOf(kind.WithVersion(served))...)
		}
	}
	slices.Sort(versions)
	return &common.Capabilities{
		KubeVersion: common.KubeVersion{Version: r.Cluster.Version, Major: r.Cluster.Major, Minor: r.Cluster.Minor},
		HelmVersion: common.DefaultCapabilities.HelmVersion, APIVersions: slices.Compact(versions),
	}
}
