package generated

import (
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
	"text/template"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/object"
)

// set stands in for a set whose chart is one template for each key of one ConfigMap. The keys run in order, and share $.
type set struct {
	*testing.T
	record Record
	live   map[string]string
	// runs counts the runs of the last deploy.
	runs int
}

func configMapOf(data map[string]string) *unstructured.Unstructured {
	u := &unstructured.Unstructured{Object: map[string]any{"apiVersion": "v1", "kind": "ConfigMap", "metadata": map[string]any{"name": "c"}}}
	_ = unstructured.SetNestedStringMap(u.Object, data, "data")
	return u
}

func (s *set) tryDeploy(templates map[string]string) error {
	s.runs = 0
	render := func(functions template.FuncMap) ([]Object, error) {
		s.runs++
		data, shared := map[string]string{}, map[string]any{}
		for _, key := range slices.Sorted(maps.Keys(templates)) {
			var text strings.Builder
			parsed := template.Must(template.New(key).Funcs(originals()).Funcs(functions).Parse(templates[key]))
			if err := parsed.Execute(&text, shared); err != nil {
				return nil, err
			}
			data[key] = text.String()
		}
		u := configMapOf(data)
		return []Object{{Slot: "c", ID: object.IDOf(u), Content: u}}, nil
	}
	trust := RecordOnly
	if s.record.IsEmpty() {
		trust = LiveIfUnrecorded
	}
	outcome, err := Pin(Input{
		Render: render, Record: s.record, Release: 1, Now: time.Now(), Progress: func() {},
		Live:  func(Object) *unstructured.Unstructured { return configMapOf(s.live) },
		Trust: func(object.ID) Trust { return trust }, Regenerate: func(object.ID) bool { return false },
	})
	if err != nil {
		return err
	}
	s.live = DataOf(outcome.Record.Swapped(outcome.Objects)[0].Content)
	s.record = Record{}
	return json.Unmarshal(object.JSON(outcome.Record), &s.record)
}

func (s *set) deploy(templates map[string]string) map[string]string {
	s.Helper()
	if err := s.tryDeploy(templates); err != nil {
		s.Fatal(err)
	}
	return s.live
}

var sampleGenerators = []string{
	`{{ randAlphaNum 16 }}`, `{{ randAlphaNum 16 }}`, `{{ randAlpha 12 | lower }}`, `{{ randNumeric 10 }}`, `{{ uuidv4 }}`, `{{ randBytes 12 }}`,
	`{{ randAlphaNum 16 | b64enc }}`, `{{ randAlphaNum 16 | sha256sum }}`, `{{ randAlphaNum 32 | trunc 12 }}`, `{{ randInt 100000 999999 }}`,
}

func TestEveryGeneratorIsReplayedAndRecovered(t *testing.T) {
	for _, generator := range append([]string{
		`{{ randAscii 20 }}`, `{{ randAlpha 2 }}`, `{{ shuffle "abcdefghijklmnop" }}`, `{{ now }}`, `{{ now | unixEpoch }}`, `{{ date "2006 15:04:05.000" "" }}`,
		`{{ genPrivateKey "ed25519" }}`, `{{ genPrivateKey "ecdsa" | b64enc }}`, `{{ genPrivateKey "ecdsa" | nindent 2 }}`, `{{ bcrypt "secret" }}`,
		`{{ htpasswd "ann" (randAlpha 9) }}`, `{{ encryptAES "key" "text" }}`, `{{ (genCA "ca" 9).Cert }}`, `{{ randAscii 20 | b64enc | b64enc }}`,
		`{{ $c := genSelfSignedCert "a" (list "127.0.0.1") nil 9 }}{{ $c.Cert }}{{ $c.Key }}`, `{{ randAscii 20 | urlquery }}`,
	}, sampleGenerators...) {
		t.Run(generator, func(t *testing.T) {
			s := &set{T: t}
			chart := func(host string) map[string]string {
				return map[string]string{"alone": generator, "within": "host: " + host + "\nvalue: " + generator + "\nport: 80\n"}
			}
			first := s.deploy(chart("one"))
			if again := s.deploy(chart("one")); !maps.Equal(again, first) || s.runs != 1 {
				t.Fatalf("%q became %q, in %d runs", first, again, s.runs)
			}
			s.record = Record{}
			if recovered := s.deploy(chart("one")); !maps.Equal(recovered, first) {
				t.Fatalf("with no record %q became %q", first, recovered)
			}
			first["within"] = strings.Replace(first["within"], "one", "two", 1)
			if changed := s.deploy(chart("two")); !maps.Equal(changed, first) {
				t.Fatalf("want %q, got %q", first, changed)
			}
		})
	}
}

var histories = flag.Uint64("histories", 120, "how many random histories to try")

// entryForms are the ways in which a file lists its users. The first text is the user's name, and the second a password.
var entryForms = []string{"%s: %s\n", "%s:\n  password: %s\n", "- name: %s\n  password: %s\n", "- password: %[2]s\n  user: %[1]s\n", "[%s]\npassword = %s\n", "%s=%s;",
	`{"name":"%s","password":"%s"},`, `{"password":"%[2]s","user":"%[1]s"},`, `"%s":{"password":"%s"},`, "%[2]s for %[1]s\n"}

// A history adds and removes users, each with a generated password, in files and in keys of their own. It may lose the record.
func TestValuesStayWithTheirPlacesInRandomHistories(t *testing.T) {
	for seed := range *histories {
		random := rand.New(rand.NewPCG(seed, 0))
		s := &set{T: t}
		form := entryForms[random.IntN(len(entryForms))]
		generators, passwords := map[string]string{}, map[string]string{}
		for step := range 6 {
			// One step does not both add and remove, as that may be a user who is renamed.
			if names := slices.Sorted(maps.Keys(generators)); len(names) > 2 && random.IntN(3) == 0 {
				delete(generators, names[random.IntN(len(names))])
			} else {
				generators[fmt.Sprintf("%c%d", 'a'+random.IntN(26), step)] = sampleGenerators[random.IntN(len(sampleGenerators))]
			}
			if random.IntN(4) == 0 {
				s.record = Record{}
			}
			chart := map[string]string{"file": "# users\n"}
			for _, name := range slices.Sorted(maps.Keys(generators)) {
				chart["file"] += fmt.Sprintf(form, name, generators[name])
				chart[name] = generators[name]
			}
			if err := s.tryDeploy(chart); err != nil {
				t.Fatalf("seed %d, step %d: %v, for\n%s\nover\n%s", seed, step, err, chart["file"], s.live["file"])
			}
			live := s.live
			for name := range generators {
				before, after, _ := strings.Cut(fmt.Sprintf(form, name, "\x00"), "\x00")
				got := live[name] + " " + between(live["file"], before, after)
				isTaken := slices.ContainsFunc(slices.Collect(maps.Values(passwords)), func(other string) bool {
					return strings.Fields(other)[1] == strings.Fields(got)[1]
				})
				if had, known := passwords[name]; (known && had != got) || (!known && isTaken) {
					t.Fatalf("seed %d, step %d: %s had %q, and has %q in\n%s\nof\n%s", seed, step, name, had, got, live["file"], chart["file"])
				}
				passwords[name] = got
			}
			if again := s.deploy(chart); !maps.Equal(again, live) {
				t.Fatalf("seed %d, step %d: %q became %q", seed, step, live, again)
			}
		}
	}
}

// between returns the password between before and after.
func between(text, before, after string) string {
	return regexp.MustCompile(regexp.QuoteMeta(before) + `([\w+/=-]+)` + regexp.QuoteMeta(after)).FindStringSubmatch(text)[1]
}

func TestValueThatIsSharedOrSplitStays(t *testing.T) {
	s := &set{T: t}
	const draw, use = `{{ $_ := set . "p" (randAlphaNum 16) }}`, `{{ .p }}`
	password := s.deploy(map[string]string{"b": draw + use})["b"]
	for _, chart := range []map[string]string{
		{"a": draw + use, "b": use},
		{"a": `{{ randAlphaNum 16 }}`, "b": `{{ randAlpha 30 }}`},
	} {
		if live := s.deploy(chart); live["a"] != password || live["b"] != password {
			t.Fatalf("%q gives %q, want %s", chart, live, password)
		}
	}
}

func TestChangeThatCannotBeMadeIsAnError(t *testing.T) {
	const draw = `{{ $_ := set . "p" (randAlphaNum 16) }}`
	s := &set{T: t}
	hash := s.deploy(map[string]string{"a": draw + `{{ sha256sum .p }}`})["a"]
	s.record = Record{}
	if live := s.deploy(map[string]string{"a": draw + `{{ sha256sum .p }}`, "b": `x{{ sha256sum .p | quote }}`}); live["a"] != hash || !strings.Contains(live["b"], hash) {
		t.Fatal(live)
	}
	if err := s.tryDeploy(map[string]string{"a": draw + `{{ sha256sum .p }}`, "c": `{{ .p }}`}); err == nil || !strings.Contains(err.Error(), "/data/c cannot be changed") {
		t.Fatal(err)
	}
}

func TestChangeBesideAnUnrecordedValueKeepsItOrFails(t *testing.T) {
	for form, keeps := range map[string]bool{
		`%s-{{ randAlphaNum 16 }}`: true, "a: b\n%s: {{ randBytes 32 }}\n": true, "%s: {{ randAlphaNum 6 }}": true,
		`{{ printf "host=%s\npw=%%s" (randAlphaNum 16) | b64enc }}`: false, `%s{{ randAlpha 20 | sha1sum }}-x`: false,
	} {
		s := &set{T: t}
		before := s.deploy(map[string]string{"a": fmt.Sprintf(form, "one_")})["a"]
		s.record = Record{}
		err := s.tryDeploy(map[string]string{"a": fmt.Sprintf(form, "other_")})
		if kept := s.live["a"] == strings.Replace(before, "one_", "other_", 1); (keeps && (err != nil || !kept)) || (err == nil && !kept && s.live["a"] != before) {
			t.Errorf("%s: %q became %q: %v", form, before, s.live["a"], err)
		}
	}
}

func TestFieldThatBothLosesAndGainsValuesIsAnError(t *testing.T) {
	s := &set{T: t}
	s.deploy(map[string]string{"a": "ann: {{ randAlpha 9 }}\n"})
	if err := s.tryDeploy(map[string]string{"a": "anne: {{ randAlpha 9 }}\nbob: {{ randAlpha 9 }}\n"}); err == nil || !strings.Contains(err.Error(), "not clear which") {
		t.Fatal(err, s.live)
	}
}

func TestRecoveredCertificateFollowsItsLifetime(t *testing.T) {
	chart := func(days int) map[string]string {
		return map[string]string{"a": fmt.Sprintf(`{{ $c := genSelfSignedCert "a" nil nil %d }}{{ $c.Cert }}{{ $c.Key }}`, days)}
	}
	s := &set{T: t}
	_, key, _ := strings.Cut(s.deploy(chart(10))["a"], "END CERTIFICATE")
	s.record = Record{}
	if text := s.deploy(chart(365))["a"]; time.Until(parseCertificate(text).NotAfter) < 364*24*time.Hour || !strings.HasSuffix(text, key) {
		t.Fatal("the certificate is the old one, or has another key")
	}
}

func TestRunsGrowFarSlowerThanCalls(t *testing.T) {
	chart := map[string]string{}
	for i := range 500 {
		chart[fmt.Sprint("key", i)] = `{{ randAlpha 8 | sha1sum }}`
	}
	s := &set{T: t}
	if s.deploy(chart); s.runs > 25 {
		t.Fatalf("%d runs", s.runs)
	}
}

func TestExpiryWarnsNearTheEnd(t *testing.T) {
	for days, firstWarning := range map[int]int{365: 335, 30: 20} {
		ca, _ := call{name: "genCA", args: []any{"ca", days}}.original()
		expiry, _ := ExpiryOf(object.ID{Kind: "Secret", Name: "tls"}, ca.Text)
		at := func(day int) string { return expiry.Warning(time.Now().AddDate(0, 0, day)) }
		if at(firstWarning-1) != "" || !strings.Contains(at(firstWarning+1), "expires on") || !strings.Contains(at(days+1), "--regenerate Secret/tls") {
			t.Errorf("%d days: %q, then %q", days, at(firstWarning-1), at(firstWarning+1))
		}
	}
}

// A private key lands in each certificate that it signs, at bytes that differ by chance.
func TestKeysOfACertificateAndItsIssuerAreNotMistaken(t *testing.T) {
	chart := func(host string) map[string]string {
		return map[string]string{
			"a": host + `{{ $_ := set $ "key" (genPrivateKey "ecdsa") }}{{ $_ := set $ "ca" (genCAWithKey "shop-ca" 36500 (genPrivateKey "ecdsa")) }}` +
				`{{ $_ := set $ "pair" (genSignedCertWithKey "shop" nil (list "one.example") 36500 $.ca $.key) }}`,
			"crt": `{{ $.pair.Cert }}`, "key": `{{ $.pair.Key }}`, "trust": `{{ $.ca.Cert | b64enc }}`,
		}
	}
	for round := range *histories {
		s := &set{T: t}
		want := s.deploy(chart("one"))
		if round%2 == 0 {
			s.record = Record{}
			s.deploy(chart("one"))
		}
		want = maps.Clone(want)
		want["a"] = "two"
		if got := s.deploy(chart("two")); !maps.Equal(got, want) {
			t.Fatalf("round %d: want %q, got %q", round, want, got)
		}
	}
}
