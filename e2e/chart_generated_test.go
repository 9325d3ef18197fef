package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/crypto/bcrypt"

	"github.com/trueup-gitops/trueup/reconcile"
)

// These tests are about the values that a chart generates.

const (
	generatedRecord = "Secret/trueup-generated-app"
	// ownSecret is what a chart finds of its Secret login.
	ownSecret = `(lookup "v1" "Secret" .Release.Namespace "login")`
	// keptPassword is the usual way to keep a password under Helm.
	keptPassword = `{{ dig "data" "password" (randAlphaNum 20 | b64enc) ` + ownSecret + ` }}`
	loginSum     = `{{ include (print .Template.BasePath "/login.yaml") . | sha256sum }}`
	sumPath      = "metadata annotations sum"
)

// plain returns one of a Secret's values.
func (w *world) plain(name, key string) string {
	w.Helper()
	value := w.value("Secret/"+name, "data "+key)
	if value == absent {
		w.Fatalf("the Secret %s has no %s", name, key)
	}
	return string(must(base64.StdEncoding.DecodeString(value))(w.T))
}

func (w *world) expectPlain(name, key, want string) {
	w.Helper()
	if got := w.plain(name, key); got != want {
		w.Fatalf("%s of the Secret %s is %q, want %q", key, name, got, want)
	}
}

// expectTrusted checks that the Secret tls has a pair for this host, which the CA in the ConfigMap trust has signed.
func (w *world) expectTrusted(host string) {
	w.Helper()
	pair := must(tls.X509KeyPair([]byte(w.plain("tls", "crt")), []byte(w.plain("tls", "key"))))(w.T)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(must(base64.StdEncoding.DecodeString(w.value("ConfigMap/trust", "data bundle")))(w.T))
	must(pair.Leaf.Verify(x509.VerifyOptions{DNSName: host, Roots: roots}))(w.T)
}

func certificates(days int) string {
	return fmt.Sprintf(`{{ $ca := genCA "shop-ca" %d }}{{ $cert := genSignedCert "shop" nil (list (.Values.dns | default "one.example")) %[1]d $ca }}`, days) + "\n" +
		manifest("Secret", "tls", "data: {crt: '{{ $cert.Cert | b64enc }}', key: '{{ $cert.Key | b64enc }}'}") + "\n---\n" +
		configMap("trust", "bundle: '{{ $ca.Cert | b64enc }}'")
}

func TestSecretThatIsRenderedOnlyWhileAbsentIsKept(t *testing.T) {
	for name, meta := range map[string]string{"ordinary": "login", "hook": keyed("login", helmHook, "pre-install,pre-upgrade")} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.template(configMap("c", "v: '{{ .Values.v }}'"), "{{ if not "+ownSecret+" }}\n"+secret(meta, "key: '{{ randAlphaNum 32 }}'")+"\n{{ end }}")
			w.converge()
			key := w.plain("login", "key")
			w.converge("--set=v=2").says("kept, as the chart looks it up")
			w.expectPlain("login", "key", key)
			w.remove("Secret/login")
			w.once("--set=v=3").exits(0)
			w.expectPlain("login", "key", key)
		})
	}
}

func TestPasswordOfAHookStays(t *testing.T) {
	w := newWorld(t)
	w.node()
	w.template(secret(keyed("login", helmHook, "pre-install,pre-upgrade", "helm.sh/hook-weight", "-1"), "password: '{{ randAlphaNum 20 }}'"),
		job(keyed("migrate", helmHook, "pre-install,pre-upgrade"), "", "{{ .Values.image }}"), configMap("c", "image: '{{ .Values.image }}'"))
	w.once("--set=image=" + failingImage).exits(2)
	password := w.plain("login", "password")
	for _, image := range []string{"mended", "upgraded"} {
		w.once("--set=image=" + image).exits(0).neverSays(password)
		w.expectPlain("login", "password", password)
	}
}

func TestWhatIsAroundAGeneratedValueFollowsTheSource(t *testing.T) {
	w := newWorld(t)
	chart := func(more string) {
		w.write(files{"templates/login.yaml": "{{ $password := randAlphaNum 20 }}\n" + secret("login", `password: '{{ $password }}', user: '{{ .Values.user }}',
		  url: 'postgres://app:{{ $password }}@{{ .Values.host }}/db', auth: '{{ htpasswd .Values.user $password }}'`) + more})
		w.template(deployment("web, annotations: {sum: '"+loginSum+"'}", "", ""))
	}
	chart("")
	w.converge("--set=host=one,user=ann").says("(generated)")
	password, sum, auth := w.plain("login", "password"), w.value("Deployment/web", sumPath), w.plain("login", "auth")

	w.converge("--set=host=one,user=ann,unused=1").did(reconcile.Unchanged, "Deployment/web")
	w.converge("--set=host=two,user=ann").did(reconcile.Configured, "Secret/login")
	w.expectPlain("login", "url", "postgres://app:"+password+"@two/db")
	w.expectPlain("login", "auth", auth)
	if w.value("Deployment/web", sumPath) == sum {
		t.Fatal("the checksum has not changed")
	}

	// The new Secret and its own random value come first, so that every call moves.
	chart("\n---\n" + secret("copy", "password: '{{ $password }}'"))
	w.write(files{"templates/zz.yaml": secret("other", "password: '{{ randAlphaNum 20 }}'")})
	w.converge("--set=host=two,user=bob")
	w.expectPlain("login", "password", password)
	w.expectPlain("copy", "password", password)
	hash, isBobs := strings.CutPrefix(w.plain("login", "auth"), "bob:")
	if !isBobs || bcrypt.CompareHashAndPassword([]byte(hash), []byte(password)) != nil || w.plain("other", "password") == password {
		t.Fatal("the hash is not of the new user and the kept password, or another Secret has that too")
	}
}

func TestDeletedCertificateReturnsAsItWas(t *testing.T) {
	w := newWorld(t)
	w.template(certificates(365))
	w.converge().neverSays("expires")
	certificate, key := w.plain("tls", "crt"), w.plain("tls", "key")
	w.remove("Secret/tls")
	w.once().exits(0).did(reconcile.Created, "Secret/tls")
	d := w.daemon()
	w.remove("Secret/tls")
	w.await("Secret/tls", "data crt", encoded(certificate))
	d.stop()
	w.expectTrusted("one.example")

	w.converge("--set=dns=two.example").did(reconcile.Unchanged, "ConfigMap/trust")
	w.expectTrusted("two.example")
	w.expectPlain("tls", "key", key)

	w.template(certificates(0))
	w.once().exits(0).says("expired on", "--once --regenerate Secret/tls")
}

func TestRegenerate(t *testing.T) {
	w := newWorld(t)
	const strict = `{{ if and .Release.IsUpgrade (not ` + ownSecret + `) }}{{ fail "give the password" }}{{ end }}`
	w.write(files{"templates/login.yaml": strict + manifest("Secret", "login", "data: {password: '"+keptPassword+"'}"),
		"templates/plain.yaml": secret("plain", "token: '{{ randAlpha 9 }}'")})
	w.template(certificates(365), deployment("web, annotations: {sum: '"+loginSum+"'}", "", ""),
		deployment(`api, annotations: {sum: '{{ include (print .Template.BasePath "/plain.yaml") . | sha256sum }}'}`, "", ""))
	state := func() map[string]string {
		return map[string]string{"login": w.plain("login", "password"), "plain": w.plain("plain", "token"), "tls": w.plain("tls", "key"),
			"trust": w.value("ConfigMap/trust", "data"), "web": w.value("Deployment/web", sumPath), "api": w.value("Deployment/api", sumPath)}
	}
	for _, revision := range []string{"--set=revision=1", "--set=revision=2"} {
		w.converge(revision)
		for target, want := range map[string]string{"Secret/login": "login web", "secret/plain": "plain api", "Secret/tls": "tls trust"} {
			before := state()
			w.withoutWrites(func() { w.once(revision, "--dry-run", "--regenerate", target).exits(1) })
			w.once(revision, "--regenerate", target).exits(0)
			w.settled(revision)
			for name, now := range state() {
				if (now != before[name]) != strings.Contains(want, name) {
					t.Fatalf("%s %s: %s has changed, or has not", revision, target, name)
				}
			}
		}
	}
	w.expectTrusted("one.example")
	w.refuses([]string{"--regenerate=Secret/typo"}, "generates no value for that object", "Secret/login")
	w.refuses([]string{"--regenerate=login"}, "KIND/NAME")
	w.refuses([]string{"--regenerate=Secret/login", "--once=false"}, "needs --once")
}

func TestKeysHaveAnOrder(t *testing.T) {
	w := newWorld(t)
	w.write(files{"values.yaml": "env: {a: 1, b: 2, c: 3, d: 4, e: 5, f: 6, g: 7, h: 8, i: 9}"})
	w.template(configMap("c", `keys: '{{ keys .Values.env | join "" }}', values: '{{ values .Values.env | join "" }}'`),
		"{{ range keys .Values.env }}\n---\n"+configMap("'n-{{ . }}'", "")+"\n{{ end }}")
	w.converge()
	w.expect("ConfigMap/c", "data", `{"keys":"abcdefghi","values":"123456789"}`)
	w.expectGone(generatedRecord)
}

func TestJobThatIsNamedByTheClockRunsOnceForEachRevision(t *testing.T) {
	w := newWorld(t)
	w.node()
	w.template(job(`'migrate-{{ now | date "150405.000000" | replace "." "-" }}'`, "", "{{ .Values.image }}"), configMap("c", "since: '{{ now | unixEpoch }}{{ now }}'"))
	w.once("--set=image=one").exits(0)
	first, since := w.list("Job")[0].GetName(), w.value("ConfigMap/c", "data since")
	w.settled("--set=image=one")
	w.once("--set=image=two").exits(0).did(reconcile.Deleted, "Job/"+first)
	w.settled("--set=image=two")
	w.expect("ConfigMap/c", "data since", since)
	w.expect("Job/"+w.list("Job")[0].GetName(), container+"image", "two")
}

func TestDaemonKeepsANewerValueThatCILookedUp(t *testing.T) {
	w := newWorld(t)
	w.create("test", configMap("theirs", "v: one"))
	w.template(configMap("c", `v: '{{ (lookup "v1" "ConfigMap" .Release.Namespace "theirs").data.v }}'`))
	w.daemon()
	w.edit("test", "ConfigMap/theirs", "{data: {v: two}}")
	w.once().exits(0)
	w.stays("ConfigMap/c", "data v", "two")
	w.edit("node-fetch", "ConfigMap/c", "{data: {v: edited}}")
	w.await("ConfigMap/c", "data v", "two")
}

func TestEditOfAValueThatTheChartReadsBackStands(t *testing.T) {
	w := newWorld(t)
	w.template(manifest("Secret", "login", "data: {password: '"+keptPassword+"', user: "+encoded("shop")+"}"), secret("plain", "token: '{{ randAlpha 9 }}'"))
	d := w.daemon()
	token := w.plain("plain", "token")
	w.edit("node-fetch", "Secret/plain", "{stringData: {token: edited}}")
	w.await("Secret/plain", "data token", encoded(token))
	w.edit("node-fetch", "Secret/login", "{stringData: {password: rotated-by-hand, user: edited}}")
	w.await("Secret/login", "data user", encoded("shop"))
	w.stays("Secret/login", "data password", encoded("rotated-by-hand"))
	d.stop()

	w.once("--set=next=1").exits(0)
	w.remove("Secret/login")
	w.once("--set=next=2").exits(0)
	w.edit("test", "Secret/login", "{data: {password: null}}")
	w.once("--set=next=3").exits(0)
	w.expectPlain("login", "password", "rotated-by-hand")

	w.template(secret("login", "password: '{{ $_ := "+ownSecret+" }}{{ randAlphaNum 20 }}'"))
	w.once().exits(0).says("to rotate it, run with --once --regenerate Secret/login")
	w.expectPlain("login", "password", "rotated-by-hand")
}

func TestJobMayShareItsRandomNameWithASecret(t *testing.T) {
	w := newWorld(t)
	w.node()
	w.template("{{ $name := randAlpha 6 | lower | print `seed-` }}", secret("'{{ $name }}'", "a: x"), job("'{{ $name }}'", "", "{{ .Values.image }}"))
	for _, image := range []string{"one", "two"} {
		w.once("--set=image=" + image).exits(0)
		w.expect("Secret/"+w.list("Job")[0].GetName(), "data a", encoded("x"))
		w.expect("Job/"+w.list("Job")[0].GetName(), container+"image", image)
	}
}

func TestRivalRunsAgreeOnWhatIsGenerated(t *testing.T) {
	w := newWorld(t)
	// All three have rendered before any has stored its values.
	var waiting atomic.Int64
	w.proxy(func(_ http.ResponseWriter, in *http.Request) bool {
		if isWrite(in) && in.Method == http.MethodPost && strings.HasSuffix(in.URL.Path, "/secrets") {
			waiting.Add(1)
			eventually(t, "all runs are about to write", func() bool { return waiting.Load() >= 3 })
		}
		return false
	})
	w.template("{{ $password := randAlphaNum 20 }}", secret("one", "password: '{{ $password }}'"), secret("two", "password: '{{ $password }}'"))
	for _, r := range []*run{w.rollOut(), w.rollOut(), w.rollOut()} {
		r.exits(0)
	}
	w.expectPlain("two", "password", w.plain("one", "password"))
	w.settled()
}

func TestNothingIsWrittenBeforeItsValuesAreOnRecord(t *testing.T) {
	w := newWorld(t)
	w.proxy(func(out http.ResponseWriter, in *http.Request) bool {
		if in.Method == http.MethodPost && strings.HasSuffix(in.URL.Path, "/secrets") {
			out.WriteHeader(http.StatusForbidden)
			return true
		}
		return false
	})
	w.template(secret("login", "password: '{{ randAlphaNum 20 }}'"))
	w.once().exits(2).says("cannot write the record of the chart's generated values")
	w.expectGone("Secret/login")
}

func TestValuesAreRecoveredWhenTheirRecordIsLost(t *testing.T) {
	w := newWorld(t)
	chart := func(digest string) {
		w.template(certificates(365), "{{ $password := randAlphaNum 20 }}", secret("login", `url: 'postgres://app:{{ $password }}@{{ .Values.host }}/db',
		  auth: '{{ htpasswd "app" $password }}', key: '{{ .Values.host }}-{{ randAlphaNum 8 | `+digest+` }}'`))
	}
	chart("sha256sum")
	w.converge("--set=host=one")
	url, key, auth := w.plain("login", "url"), w.plain("login", "key"), w.plain("login", "auth")
	w.keeps("Secret/tls")
	w.remove(generatedRecord)
	w.converge("--set=host=two").did(reconcile.Unchanged, "Secret/tls")
	w.expectPlain("login", "url", strings.Replace(url, "@one", "@two", 1))
	w.expectPlain("login", "key", strings.Replace(key, "one", "two", 1))
	w.expectPlain("login", "auth", auth)

	// Neither the text that was hashed nor the CA's key is anywhere to be found.
	w.refuses([]string{"--set=host=two,dns=two.example"}, "no object has the key of the CA", "--regenerate")
	chart("sha1sum")
	w.refuses([]string{"--set=host=two"}, "Secret/login: /data/key cannot be changed", "--once --regenerate Secret/login")
	w.once("--set=host=two,dns=two.example", "--regenerate=Secret/login", "--regenerate=Secret/tls").exits(0)
	w.expectTrusted("two.example")

	w.edit("test", generatedRecord, "{data: {generated.json.gz: AAAA}}")
	w.refuses(nil, "trueup-generated-app, is damaged")
}

func TestRecordGoesWithTheLastObject(t *testing.T) {
	w := newWorld(t)
	w.template(secret("login", "password: '{{ randAlphaNum 20 }}'"))
	w.converge()
	password := w.plain("login", "password")
	if stored := fmt.Sprint(w.stored().All(), w.stored().Revisions()); strings.Contains(stored, password) || w.gone(generatedRecord) {
		t.Fatal("the password is in the inventory, or not on record")
	}
	w.template(secret("login", "password: '{{ randAlphaNum 32 }}'"))
	w.converge().says("keeps its generated value", "--regenerate Secret/login")
	w.expectPlain("login", "password", password)
	w.template("# none")
	w.once("--allow-empty").exits(0)
	w.expectGone("Secret/login", inventory, generatedRecord)
}
