package e2e

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

var chartsDir = flag.String("charts", "", "also compare with Helm on each folder in this one, which has old/, new/, values.yaml and changed.yaml")

// TestChartsAgreeWithHelm takes each chart through one history under Helm and under trueup, and compares the clusters
// after every step. differential_cluster_test.go has the differences that are intended.
func TestChartsAgreeWithHelm(t *testing.T) {
	for name, chart := range ownCharts() {
		t.Run(name, func(t *testing.T) {
			ours := newWorld(t)
			dir := t.TempDir()
			for name, text := range chart {
				ours.writeAt(filepath.Join(dir, name), text)
			}
			compareWithHelm(ours, worldOn(t, shared), dir)
		})
	}
	if *chartsDir == "" {
		return
	}
	for _, entry := range must(os.ReadDir(*chartsDir))(t) {
		t.Run(entry.Name(), func(t *testing.T) { // Such a chart may have objects for the whole cluster.
			ours, theirs := worldOn(t, ownPlane(t)), worldOn(t, ownPlane(t))
			theirs.ns = ours.ns
			theirs.create("test", namespace("$NS"))
			compareWithHelm(ours, theirs, filepath.Join(*chartsDir, entry.Name()))
			guardQuietly(&helmWorld{world: theirs, manager: "helm"})
		})
	}
}

// ownCharts returns each chart in an old and a new version, with two files of values.
func ownCharts() map[string]files {
	versions := func(both, old, changed files) files {
		chart := files{"values.yaml": "host: one", "changed.yaml": "host: two\nextra: true"}
		for _, part := range []files{
			{"old/Chart.yaml": chartYAML("shop", "1.0.0", ""), "new/Chart.yaml": chartYAML("shop", "2.0.0", "")},
			under("old", both), under("new", both), under("old", old), under("new", changed),
		} {
			maps.Copy(chart, part)
		}
		return chart
	}
	hook := func(name, events, weight string, more ...string) string {
		return job(keyed(name, append([]string{helmHook, events, "helm.sh/hook-weight", weight}, more...)...), "", "{{ .Chart.Version }}")
	}
	documents := func(all ...string) string { return strings.Join(all, "\n---\n") }
	settings := configMap("settings", releaseFacts+", host: '{{ .Values.host }}', version: '{{ .Chart.Version }}', step: '{{ .Files.Get \"step\" }}'")
	return map[string]files{
		"hooks": versions(files{"templates/app.yaml": documents(settings, running("web", "{{ .Chart.Version }}"),
			hook("second", "pre-install,pre-upgrade", "1"), hook("zeroth", "pre-install,pre-upgrade", "-1", "helm.sh/hook-delete-policy", "before-hook-creation,hook-succeeded"),
			hook("setup", "post-install", "0"), hook("check", "test", "0"), onlyIf(".Release.IsUpgrade", hook("notify", "post-upgrade", "0")),
			onlyIf(".Release.IsInstall", job("seed", "", "1")), onlyIf(".Values.extra", configMap("extra", "")))},
			files{"templates/dropped.yaml": documents(configMap("dropped", ""), claim(keyed("data", "helm.sh/resource-policy", "keep"), ""))},
			files{"templates/added.yaml": "---\n{{- if true -}}\n" + service("web", "ports: [{port: 80}]") + "\n{{- end }}"}),
		"generated": versions(files{
			"templates/login.yaml": manifest("Secret", "login", "data: {password: '"+keptPassword+"', host: '{{ .Values.host | b64enc }}'}"),
			"templates/app.yaml": documents(settings, certificates(365), deployment("web, annotations: {sum: '"+loginSum+"'}", "", ""),
				job("'seed-{{ randAlpha 6 | lower }}'", "", "{{ .Chart.Version }}"), hook("migrate", "pre-upgrade", "0"))},
			nil, files{"templates/added.yaml": secret("added", "token: '{{ uuidv4 }}'")}),
		"dependencies": versions(files{
			"templates/app.yaml": settings, "values.yaml": "global: {team: a}\ndb: {size: 1}", "charts/db/Chart.yaml": chartYAML("db", "1.0.0", ""),
			"charts/db/values.yaml": "size: 0\nkind: small", "charts/db/templates/_name.tpl": `{{ define "db.name" }}{{ .Release.Name }}-db{{ end }}`,
			"charts/db/templates/db.yaml": manifest("ConfigMap", `'{{ include "db.name" . }}'`, "data:\n  values: |\n{{ toYaml .Values | indent 4 }}")},
			nil, files{"templates/kept.yaml": manifest("ConfigMap", "kept", "data:\n  text: |+\n    a\n"), "values.yaml": "global: {team: b}\ndb: {kind: null}"}),
	}
}

func compareWithHelm(ours, theirs *world, dir string) {
	c := newComparison(ours, theirs)
	values, changed := filepath.Join(dir, "values.yaml"), filepath.Join(dir, "changed.yaml")
	c.useChart(filepath.Join(dir, "old"))
	c.deploy("install", values)
	ours.settled(c.flags(values)...) // Helm would make another revision, and run the hooks again.
	c.deploy("new values", values, changed)
	c.useChart(filepath.Join(dir, "new"))
	c.deploy("new version", values, changed)
	ours.settled(c.flags(values, changed)...)

	c.setJobsFailing(true)
	c.deploy("a failed hook", values)
	c.setJobsFailing(false)
	c.deploy("the hook mended", values, changed)

	c.deleteOneObject()
	c.deploy("a deletion", values)
	ours.settled(c.flags(values)...)
}

// comparison is one chart under trueup and under Helm.
type comparison struct {
	*testing.T
	ours, theirs *deployer
	steps        int
	// kept has the generated values that trueup has deployed so far.
	kept map[string]string
}

// deployer is a world, and what runs its Jobs.
type deployer struct {
	*helmWorld
	node *node
}

func newComparison(ours, theirs *world) *comparison {
	side := func(w *world) *deployer { return &deployer{&helmWorld{world: w, manager: "helm"}, w.node()} }
	c := &comparison{T: ours.T, ours: side(ours), theirs: side(theirs), kept: map[string]string{}}
	c.theirs.node.delaysVanishing.Store(true)
	return c
}

func (c *comparison) useChart(dir string) {
	check(c.T, os.RemoveAll(c.ours.source))
	check(c.T, os.CopyFS(c.ours.source, os.DirFS(dir)))
}

func (c *comparison) setJobsFailing(failing bool) {
	c.ours.node.failsJobs.Store(failing)
	c.theirs.node.failsJobs.Store(failing)
}

func (c *comparison) flags(valuesFiles ...string) (flags []string) {
	for _, name := range valuesFiles {
		flags = append(flags, "--values="+name)
	}
	return flags
}

func (c *comparison) deploy(step string, valuesFiles ...string) {
	c.steps++
	check(c.T, os.WriteFile(filepath.Join(c.ours.source, "step"), fmt.Append(nil, c.steps), 0o600)) // So the inputs differ.
	flags := c.flags(valuesFiles...)
	c.ours.releaseClaims()
	c.theirs.releaseClaims()
	before := c.ours.objects()
	_, helmErr := c.theirs.helm(append([]string{"upgrade", "--install", "app", c.ours.source, "--force-conflicts", "--reset-values"}, flags...)...)
	r := c.ours.once(flags...)
	unchanged := maps.EqualFunc(before, c.ours.objects(), maps.Equal)
	ranOurs, ranTheirs := c.ours.node.takeJobs(), c.theirs.node.takeJobs()
	if unchanged && r.status() == 0 && len(ranOurs) == 0 {
		c.Logf("%s: no manifest has changed, so trueup runs no hook, where Helm runs %v", step, ranTheirs)
		return
	}
	if (helmErr != nil) != (r.status() != 0) || (helmErr != nil && !c.ours.node.failsJobs.Load()) {
		c.Fatalf("%s: Helm says %v, and trueup exits %d:\n%.3000s", step, helmErr, r.status(), r.stderr.String())
	}
	generated := c.generated(flags)
	if ours, theirs := generated.runs(ranOurs), generated.runs(ranTheirs); !slices.Equal(ours, theirs) {
		c.Errorf("%s: trueup has run %v, and Helm %v", step, ours, theirs)
	}
	count := c.compare(step, generated, helmErr != nil)
	c.Logf("%s: %d objects compared, with %d generated fields; Jobs: %v", step, count, len(generated.fields), ranOurs)
}

// releaseClaims lets the deleted claims go, as no controller does that here.
func (d *deployer) releaseClaims() {
	for _, u := range d.list("PersistentVolumeClaim") {
		if u.GetDeletionTimestamp() != nil {
			d.edit("test", "PersistentVolumeClaim/"+u.GetName(), "{metadata: {finalizers: null}}")
		}
	}
}

// deleteOneObject deletes the same ConfigMap or Service on both sides, if the chart has one.
func (c *comparison) deleteOneObject() {
	objects := c.ours.objects()
	for _, address := range slices.Sorted(maps.Keys(objects)) {
		if (strings.HasPrefix(address, "ConfigMap/") || strings.HasPrefix(address, "Service/")) && !isHook(objects[address]) {
			c.ours.remove(c.ours.expand(address))
			c.theirs.remove(c.theirs.expand(address))
			return
		}
	}
}
