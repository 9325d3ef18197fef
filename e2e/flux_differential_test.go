package e2e

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/trueup-gitops/trueup/e2e/internal/rig"
	"github.com/trueup-gitops/trueup/reconcile"
)

// The outcomes are what Flux's own controllers did. With those on PATH the test observes them again, and else it holds
// the preview to the file.
const outcomesFile = "testdata/flux_outcomes.txt"

var recordOutcomes = flag.Bool("record-flux", false, "write what Flux's controllers do to "+outcomesFile)

// pullRequest is a change to a repository whose folder cluster the Kustomization apps deploys.
type pullRequest struct {
	// base is deployed first, and earlier is merged before the pull request. In earlier and change, "" deletes a file.
	base, earlier, change files
	// included is what the stand-in adds to its artifact, as it does not follow spec.include.
	included files
	// byHand runs just before the preview.
	byHand func()
	// says must be in the preview.
	says []string
}

// outcome is what became of each object that changed, and the exit status that goes with that.
type outcome struct {
	status  int
	actions actions
}

func (o outcome) String() string {
	parts := []string{fmt.Sprint("exit ", o.status)}
	for _, address := range slices.Sorted(maps.Keys(o.actions)) {
		parts = append(parts, address+" "+string(o.actions[address]))
	}
	return strings.Join(parts, ", ")
}

func TestPreviewAgreesWithFlux(t *testing.T) {
	t.Parallel()
	recorded := readOutcomes(t)
	var observed sync.Map
	t.Cleanup(func() { writeOutcomes(t, recorded, &observed) })
	for name, build := range allPullRequests() {
		t.Run(name, func(t *testing.T) {
			f := newMergeWorld(t)
			pr := build(f)
			before, preview := f.deployAndPreview(pr)
			foreseen := strings.ReplaceAll(preview.outcome().String(), f.ns+".", "NS.")
			want := recorded[name]
			if f.standIn == nil {
				want = strings.ReplaceAll(f.observe(pr, before, preview).String(), f.ns+".", "NS.")
				observed.Store(name, want)
			}
			if foreseen != want {
				t.Fatalf("the preview says\n%s\nand Flux does\n%s\n%s\n%.5000s", foreseen, want, f.failures(), preview.output())
			}
			if want != recorded[name] && !*recordOutcomes {
				t.Fatalf("Flux does\n%s\nand %s has\n%s", want, outcomesFile, recorded[name])
			}
			preview.says(pr.says...).neverSays(`"unverified":"trueup`, "--validate")
		})
	}
}

func TestPreviewOfAnAdoptedReleaseWhoseUpgradeFails(t *testing.T) {
	f := newMergeWorld(t)
	installed := inGit("1.0.0", job("j", "", "1"))
	adopting := shopWith("", "", "remediation: {retries: 1, strategy: uninstall},")
	_, preview := f.deployAndPreview(pullRequest{
		base: webTree("", installed), change: both(inGit("2.0.0", job("j", "", "2")), files{releaseFile: adopting}),
		byHand: func() {
			dir := t.TempDir()
			check(t, rig.WriteFiles(dir, f.expanded(installed)))
			must((&helmWorld{world: f.world, manager: "helm-controller"}).helm("install", "shop", filepath.Join(dir, "chart")))(t)
		},
	})
	preview.says("Flux uninstalls the release").neverSays("panic")
}

func readOutcomes(t *testing.T) map[string]string {
	outcomes := map[string]string{}
	for line := range strings.Lines(string(must(os.ReadFile(outcomesFile))(t))) {
		name, outcome, _ := strings.Cut(strings.TrimSpace(line), ": ")
		outcomes[name] = outcome
	}
	return outcomes
}

func writeOutcomes(t *testing.T, outcomes map[string]string, observed *sync.Map) {
	if !*recordOutcomes {
		return
	}
	var text strings.Builder
	for _, name := range slices.Sorted(maps.Keys(allPullRequests())) {
		var outcome any = outcomes[name]
		if seen, ok := observed.Load(name); ok {
			outcome = seen
		}
		fmt.Fprintf(&text, "%s: %s\n", name, outcome)
	}
	check(t, os.WriteFile(outcomesFile, []byte(text.String()), 0o600))
}

// outcome returns what a preview foresees. An object that one set deletes and another writes is recreated.
func (r *run) outcome() outcome {
	foreseen := outcome{status: r.status(), actions: actions{}}
	for _, report := range r.reports() {
		for _, entry := range report.Objects {
			address := entry.Kind + "/" + entry.Name
			switch entry.Action {
			case reconcile.Created, reconcile.Configured, reconcile.Recreated, reconcile.Deleted:
				if foreseen.actions[address] != reconcile.Recreated {
					foreseen.actions[address] = entry.Action
				}
			}
		}
	}
	return foreseen
}

func (f *mergeWorld) deployAndPreview(pr pullRequest) (before objects, preview *run) {
	f.Helper()
	f.tree = pr.base
	f.merge(pr, nil)
	if failures := f.failures(); failures != "" {
		f.Fatal("the base is not deployed:\n", failures)
	}
	if pr.earlier != nil {
		f.merge(pr, pr.earlier)
	}
	if pr.byHand != nil {
		pr.byHand()
	}
	return f.objects(), f.propose(changed(f.tree, pr.change))
}

// observe has Flux deploy the pull request. It also checks the fields that the preview gave for each configured object.
func (f *mergeWorld) observe(pr pullRequest, before objects, preview *run) outcome {
	f.Helper()
	f.merge(pr, pr.change)
	after, observed := f.objects(), outcome{actions: actions{}}
	for address, is := range after {
		switch was := before[address]; {
		case was == nil:
			observed.actions[address] = reconcile.Created
		case was.GetUID() != is.GetUID():
			observed.actions[address] = reconcile.Recreated
		case !maps.Equal(flat("", was.Object), flat("", is.Object)):
			observed.actions[address] = reconcile.Configured
			if entry := preview.entries()[address]; entry.Action == reconcile.Configured && !strings.Contains(entry.Reason, "not validated") {
				if err := explains(entry, was, is); err != nil {
					f.Errorf("%s: %v", address, err)
				}
			}
		}
	}
	for address := range before {
		if after[address] == nil {
			observed.actions[address] = reconcile.Deleted
		}
	}
	switch {
	case f.failures() != "":
		observed.status = 2
	case len(observed.actions) > 0:
		observed.status = 1
	}
	return observed
}
