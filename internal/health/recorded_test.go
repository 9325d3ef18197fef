package health

import (
	"flag"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"
)

var recorded = flag.String("recorded", "", "the folder resource_customizations of a checkout of Argo CD, for BenchmarkRecordedStatuses")

// coveredGroups are those of the projects that have built-in rules.
var coveredGroups = regexp.MustCompile(`(^|\.)(argoproj\.io|gateway\.networking\.k8s\.io|cert-manager\.io|external-secrets\.io|bitnami\.com|keda\.sh|` +
	`cnpg\.io|strimzi\.io|elastic\.co|rook\.io|crossplane\.io|upbound\.io|monitoring\.coreos\.com|knative\.dev|flagger\.app|cluster\.x-k8s\.io|` +
	`mariadb\.com|rabbitmq\.com|kyverno\.io)$`)

// sample is a recorded object, with the verdict of Argo CD's maintainers.
type sample struct {
	file, verdict string
	object        *unstructured.Unstructured
}

func readSamples(b *testing.B) (samples []sample) {
	err := filepath.WalkDir(*recorded, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.Name() != "health_test.yaml" {
			return err
		}
		var index struct {
			Tests []struct {
				InputPath    string
				HealthStatus struct{ Status string }
			}
		}
		if err := readYAML(path, &index); err != nil {
			return err
		}
		for _, listed := range index.Tests {
			s := sample{file: filepath.Join(filepath.Dir(path), listed.InputPath), verdict: listed.HealthStatus.Status, object: &unstructured.Unstructured{}}
			if err := readYAML(s.file, s.object); err != nil {
				b.Logf("left out: %s: %v", s.file, err)
				continue
			}
			samples = append(samples, s)
		}
		return nil
	})
	if err != nil {
		b.Fatal(err)
	}
	return samples
}

func readYAML(path string, into any) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return yaml.Unmarshal(text, into)
}

// BenchmarkRecordedStatuses gives the figures of docs/reference/health.md. With -v it lists each disagreement.
func BenchmarkRecordedStatuses(b *testing.B) {
	if *recorded == "" {
		b.Skip("needs -recorded")
	}
	samples := readSamples(b)
	judge := &Judge{HasStatus: func(schema.GroupVersionKind) bool { return true }}
	for b.Loop() {
		for _, s := range samples {
			judge.Of(s.object)
		}
	}
	for _, figure := range []struct {
		name, verdict string
		groups        *regexp.Regexp
	}{{"covered-degraded-pass", "Degraded", coveredGroups}, {"degraded-pass", "Degraded", regexp.MustCompile("")}, {"healthy-block", "Healthy", regexp.MustCompile("")}} {
		wrong, all := 0, 0
		for _, s := range samples {
			if s.verdict != figure.verdict || !figure.groups.MatchString(s.object.GroupVersionKind().Group) {
				continue
			}
			all++
			if health := judge.Of(s.object); (health.State >= Suspended) != (s.verdict == "Degraded") {
				wrong++
				b.Logf("%s: %s: %+v", figure.name, s.file, health)
			}
		}
		b.Logf("%s: %d of %d", figure.name, wrong, all)
		b.ReportMetric(100*float64(wrong)/float64(all), "%"+figure.name)
	}
}
