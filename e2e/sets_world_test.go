package e2e

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/trueup-gitops/trueup/reconcile"
)

// setsWorld is a world whose source is a Git repository with a sets file. The group is named prod.
type setsWorld struct {
	*world
	git *gitServer
}

func newSetsWorld(t *testing.T) *setsWorld {
	t.Helper()
	w := newWorld(t)
	g := w.git()
	w.flags = []string{"--source", g.url, "--sets", "trueup.yaml", "--name", "prod", "--override-manager", "node-fetch"}
	return &setsWorld{world: w, git: g}
}

// setsFile takes entries in YAML's flow style, without their braces.
func setsFile(entries ...string) string {
	return "apiVersion: trueup.gitops/v1\nkind: Sets\ndefaults: {prune: true}\nsets:\n- {" + strings.Join(entries, "}\n- {") + "}\n"
}

const everyApp = "path: apps/*"

// push makes a commit that has just these files.
func (s *setsWorld) push(content files) string {
	s.Helper()
	s.git.run("rm", "-r", "--quiet", "--ignore-unmatch", ".")
	return s.git.commit(content)
}

// appsOf returns a sets file and a folder for each app. Each is given as its name, and the names of its ConfigMaps.
func appsOf(folders ...string) files {
	content := files{"trueup.yaml": setsFile(everyApp)}
	for _, folder := range folders {
		names := strings.Fields(folder)
		for _, name := range names[1:] {
			content["apps/"+names[0]+"/"+name+".yaml"] = configMap(name, "a: x")
		}
	}
	return content
}

func with(content files, more files) files {
	merged := maps.Clone(content)
	maps.Copy(merged, more)
	return merged
}

func (r *run) bySet() map[string]reconcile.Report {
	r.w.Helper()
	reports := map[string]reconcile.Report{}
	for _, report := range r.reports() {
		reports[report.Name] = report
	}
	return reports
}

// in checks what a set did to an object.
func (r *run) in(set string, action reconcile.Action, address string) *run {
	r.w.Helper()
	if entry := r.w.entryIn(r.bySet()[set], address); entry.Action != action {
		r.w.Fatalf("in the set %s, %s is %s, want %s:\n%s", set, address, entry.Action, action, r.output())
	}
	return r
}

const setLabel = "metadata labels trueup.gitops/name"

func (w *world) uidOf(address string) string { return w.value(address, "metadata uid") }

// awaitStatus waits until status says all of this on one line.
func (s *setsWorld) awaitStatus(parts ...string) {
	s.Helper()
	eventually(s.T, fmt.Sprintf("status says %q", parts), func() bool {
		r := s.start(binary, "status", "-n", "$NS")
		return r.status() == 0 && hasLine(r.output(), parts...)
	})
}

func (w *world) exist(addresses ...string) {
	w.Helper()
	for _, address := range addresses {
		if w.gone(address) {
			w.Fatal(address, " is gone")
		}
	}
}
