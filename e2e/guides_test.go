package e2e

import (
	"flag"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/trueup-gitops/trueup/e2e/internal/rig"
)

var recordGuides = flag.Bool("record-guides", false, "write what the guides' commands print into the guides")

var (
	consoleBlock = regexp.MustCompile("(?s)```console\n(.*?)```")
	// varying matches what differs from run to run: hashes, ages, dates and times.
	varying = regexp.MustCompile(`\b[0-9a-f]{7,}\b|just now|\d+ \w+ ago|\d{4}-\d\d-\d\dT[\d:]+Z|\d\d:\d\d:\d\d|\w+day, \d+ \w+ \d{4} \(.*\)`)
)

// The guides name namespaces and read the whole cluster, so they get one of their own, and follow one another.
func TestGuidesWorkAsWritten(t *testing.T) {
	t.Parallel()
	plane := must(rig.StartPlane())(t)
	t.Cleanup(plane.Stop)
	clone := must(rig.NewRepository(t.TempDir()))(t)
	check(t, os.CopyFS(filepath.Join(clone.Dir, "examples"), os.DirFS("../examples")))
	must(clone.Commit(nil))(t)
	must(clone.Git("commit", "--amend", "--message=Add the examples"))(t)
	programs, kubeconfig := t.TempDir(), filepath.Join(t.TempDir(), "kubeconfig")
	check(t, rig.WriteKubeconfig(kubeconfig, plane.Admin, "default"))
	for name, path := range map[string]string{"trueup": must(filepath.Abs(binary))(t), "kubectl": program(t, "kubectl"), "helm": program(t, "helm")} {
		check(t, os.Symlink(path, filepath.Join(programs, name)))
	}
	env := []string{"PATH=" + programs + string(os.PathListSeparator) + os.Getenv("PATH"), "KUBECONFIG=" + kubeconfig, "TZ=UTC"}
	for _, guide := range []string{"scan", "guard", "ci", "cluster"} {
		path := "../docs/" + guide + ".md"
		written := string(must(os.ReadFile(path))(t))
		typed := consoleBlock.ReplaceAllStringFunc(written, func(block string) string {
			return "```console\n" + tool(t, clone.Dir, env, "bash", "-c", transcriptOf(block)) + "```"
		})
		if *recordGuides {
			check(t, os.WriteFile(path, []byte(typed), 0o600))
		} else if !consoleBlock.MatchString(written) || varying.ReplaceAllString(typed, "_") != varying.ReplaceAllString(written, "_") {
			t.Errorf("%s is out of date; run this test with -record-guides. Its commands print:\n%s", path, consoleBlock.FindAllString(typed, -1))
		}
	}
}

// transcriptOf returns a script that prints each command of a block, and then runs it.
func transcriptOf(block string) string {
	script := "status=0\n"
	for line := range strings.Lines(block) {
		if command, isCommand := strings.CutPrefix(line, "$ "); isCommand {
			script += "cat <<'TYPED'\n" + line + "TYPED\n(exit $status)\n" + command + "status=$?\n"
		}
	}
	return script
}

var (
	link         = regexp.MustCompile(`\]\(([^)#\s:]*)(?:#([^)]*))?\)`)
	heading      = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notInAnchors = regexp.MustCompile(`[^\w -]`)
)

func TestLinksOfTheManualLeadSomewhere(t *testing.T) {
	pages := []string{"../README.md"}
	check(t, filepath.WalkDir("../docs", func(path string, _ fs.DirEntry, err error) error {
		if filepath.Ext(path) == ".md" {
			pages = append(pages, path)
		}
		return err
	}))
	linked := map[string]bool{pages[0]: true}
	for _, page := range pages {
		for _, found := range link.FindAllStringSubmatch(string(must(os.ReadFile(page))(t)), -1) {
			target, anchor := page, found[2]
			if found[1] != "" {
				target = filepath.Join(filepath.Dir(page), found[1])
			}
			linked[target] = linked[target] || page == pages[0]
			if _, err := os.Stat(target); err != nil || (anchor != "" && !slices.Contains(anchorsOf(t, target), anchor)) {
				t.Errorf("%s: %s leads nowhere", page, found[0])
			}
		}
	}
	for _, page := range pages {
		if !linked[page] {
			t.Errorf("the README does not list %s", page)
		}
	}
}

func anchorsOf(t *testing.T, page string) (anchors []string) {
	t.Helper()
	for _, found := range heading.FindAllStringSubmatch(string(must(os.ReadFile(page))(t)), -1) {
		anchors = append(anchors, strings.ReplaceAll(notInAnchors.ReplaceAllString(strings.ToLower(found[1]), ""), " ", "-"))
	}
	return anchors
}
