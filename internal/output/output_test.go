package output

import (
	"fmt"
	"strings"
	"testing"

	"github.com/trueup-gitops/trueup/drift"
	"github.com/trueup-gitops/trueup/reconcile"
)

func printed(t *testing.T, format string, report reconcile.Report) string {
	t.Helper()
	var out strings.Builder
	if err := (Printer{Out: &out, Format: format}).Print(report); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func configured(name string, f drift.Field) reconcile.Object {
	return reconcile.Object{APIVersion: "v1", Kind: "ConfigMap", Name: name, Action: reconcile.Configured, Fields: []drift.Field{f}}
}

func TestUsersTextStaysText(t *testing.T) {
	const hostile = "\x1b[2J\r\n```\n<script>"
	entry := configured(hostile, drift.Field{Path: hostile, Change: "replace", Live: hostile, Desired: strings.Repeat(hostile, 9), Manager: hostile})
	entry.Reason, entry.Warnings, entry.OtherManagers = hostile, []string{hostile}, []drift.Manager{{Manager: hostile, Paths: []string{hostile}}}
	report := reconcile.Report{Name: hostile, Revision: hostile, Summary: map[reconcile.Action]int{reconcile.Configured: 1}, Objects: []reconcile.Object{entry}, Errors: []string{hostile}}
	text, markdown := printed(t, "text", report), printed(t, "markdown", report)
	if strings.ContainsAny(text+markdown, "\x1b\r") || strings.Contains(markdown, "<script") || strings.Count(markdown, "```") != 2*strings.Count(markdown, "```diff\n") {
		t.Fatal(text, markdown)
	}
}

func TestLongValuesShowTheLinesThatDiffer(t *testing.T) {
	same := strings.Repeat("unchanged\n", 50)
	text := printed(t, "text", reconcile.Report{Objects: []reconcile.Object{configured("c", drift.Field{Path: ".data.a", Change: "replace", Live: same + "old\n" + same, Desired: same + "new\n" + same})}})
	if !strings.Contains(text, "  ~ .data.a:\n        unchanged\n      - old\n      + new\n        unchanged\n") || strings.Count(text, "unchanged") != 2 {
		t.Fatal(text)
	}
}

func TestMarkdownFitsACommentAndKeepsDeletions(t *testing.T) {
	var report reconcile.Report
	for i := range 5000 {
		report.Objects = append(report.Objects, configured(fmt.Sprint("c", i), drift.Field{Path: ".data.a", Change: "add", Desired: "x"}))
	}
	report.Objects = append(report.Objects, reconcile.Object{APIVersion: "v1", Kind: "Namespace", Name: "shop", Action: reconcile.Deleted})
	markdown := printed(t, "markdown", report)
	if len(markdown) > 65_000 || !strings.Contains(markdown, "namespace/shop deleted\n```") || !strings.Contains(markdown, "Left out") {
		t.Fatalf("%d characters, ending %s", len(markdown), markdown[len(markdown)-300:])
	}
}

func TestChangeInAListShowsItsItem(t *testing.T) {
	rules := func(backends ...string) (all []any) {
		for i, backend := range backends {
			var paths []any
			for _, path := range []string{"/a", "/b", "/c"} {
				paths = append(paths, map[string]any{"path": path, "pathType": "Prefix", "backend": map[string]any{"service": map[string]any{"name": "web", "port": 80}}})
			}
			paths[2].(map[string]any)["backend"] = map[string]any{"service": map[string]any{"name": backend, "port": 80}}
			all = append(all, map[string]any{"host": fmt.Sprint("host", i), "http": map[string]any{"paths": paths}})
		}
		return all
	}
	change := drift.Field{Path: ".spec.rules", Change: "replace", Live: rules("web", "web"), Desired: rules("web", "other")}
	text := printed(t, "text", reconcile.Report{Objects: []reconcile.Object{configured("c", change)}})
	for part, wanted := range map[string]bool{"host: host1": true, "path: /c": true, "…\n": true, "host0": false, "path: /a": false} {
		if strings.Contains(text, part) != wanted {
			t.Errorf("%q in:\n%s", part, text)
		}
	}
}

func TestCommentCutsWhatMattersLeast(t *testing.T) {
	var report reconcile.Report
	version := drift.Field{Path: ".metadata.labels.version", Change: "replace", Live: "1", Desired: "2"}
	for i := range 40 {
		crd := configured(fmt.Sprint("crd", i), drift.Field{Path: ".spec.versions", Change: "add", Desired: strings.Repeat(strings.Repeat("schema ", 12)+"\n", 50)})
		crd.Kind = "CustomResourceDefinition"
		workload := configured(fmt.Sprint("web", i), drift.Field{Path: ".spec.image", Change: "replace", Live: "old", Desired: fmt.Sprint("new", i)})
		workload.Kind = "Deployment"
		workload.Fields = append(workload.Fields, version)
		report.Objects = append(report.Objects, crd, workload)
	}
	markdown := printed(t, "markdown", report)
	open, _, _ := strings.Cut(markdown, "<details>")
	if len(markdown) > 65_000 || strings.Count(open, `"old" -> "new`) != 40 || strings.Count(markdown, version.Path) != 1 || !strings.Contains(markdown, "Left out to fit a comment: CRDs (the details") {
		t.Fatal(markdown)
	}
}

func TestCommentKeepsTheFieldsOfCRDsBeforeDashboards(t *testing.T) {
	versions := func(description string, fields ...string) []any {
		properties := map[string]any{}
		for _, name := range fields {
			properties[name] = map[string]any{"description": description, "type": "object", "properties": map[string]any{"inner": map[string]any{}}}
		}
		return []any{map[string]any{"name": "v1", "schema": map[string]any{"openAPIV3Schema": map[string]any{"properties": properties}}}}
	}
	crd := configured("widgets", drift.Field{Path: ".spec.versions", Change: "replace", Live: versions("old words", "kept", "gone"), Desired: versions("new words", "kept", "added")})
	crd.Kind = "CustomResourceDefinition"
	report := reconcile.Report{Objects: []reconcile.Object{crd}}
	for i := range 60 {
		report.Objects = append(report.Objects, configured(fmt.Sprint("board", i), drift.Field{Path: ".data.a", Change: "add", Desired: strings.Repeat(strings.Repeat("panel ", 10)+"\n", 50)}))
	}
	markdown := printed(t, "markdown", report)
	if !strings.Contains(markdown, "widgets configured\n+     v1.added\n-     v1.gone\n```") || !strings.Contains(markdown, "Left out to fit a comment: Other objects") {
		t.Fatal(markdown[len(markdown)-1000:])
	}
}
