package desired

import (
	"context"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"filippo.io/age"
	"github.com/getsops/sops/v3"
	"github.com/getsops/sops/v3/aes"
	sopsage "github.com/getsops/sops/v3/age"
	"github.com/getsops/sops/v3/stores/dotenv"
	"k8s.io/client-go/rest"

	"github.com/trueup-gitops/trueup/internal/apply"
	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/render"
	"github.com/trueup-gitops/trueup/internal/tree"
	"github.com/trueup-gitops/trueup/sources"
)

type files map[string]string

func configMap(name string) string {
	return `{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "` + name + `", "namespace": "shop"}}`
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// smallCluster serves ConfigMaps. It has four, of which a list shows two.
func smallCluster(t *testing.T) *apply.Planner {
	answers := map[string]string{
		"/version": `{"major": "1", "minor": "34", "gitVersion": "v1.34.0"}`,
		"/api":     `{"versions": ["v1"]}`,
		"/apis":    `{"groups": []}`,
		"/api/v1":  `{"groupVersion": "v1", "resources": [{"name": "configmaps", "kind": "ConfigMap", "namespaced": true}]}`,

		"/api/v1/namespaces/shop/configmaps/named": configMap("named"),
		"/api/v1/namespaces/shop/configmaps/one":   configMap("one"),
		"/api/v1/namespaces/shop/configmaps/two":   configMap("two"),
		"/api/v1/namespaces/shop/configmaps/other": configMap("other"),
		"/api/v1/namespaces/shop/configmaps":       `{"metadata": {}, "items": [` + configMap("one") + "," + configMap("two") + "]}",
	}
	server := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, in *http.Request) {
		out.Header().Set("Content-Type", "application/json")
		answer, found := answers[in.URL.Path]
		if !found {
			out.WriteHeader(http.StatusNotFound)
			answer = `{"apiVersion": "v1", "kind": "Status", "status": "Failure", "reason": "NotFound", "code": 404,
			  "details": {"name": "absent", "kind": "configmaps"}}`
		}
		_, _ = io.WriteString(out, answer)
	}))
	t.Cleanup(server.Close)
	client, err := cluster.New(&rest.Config{Host: server.URL})
	check(t, err)
	check(t, client.Discover(t.Context()))
	return &apply.Planner{Cluster: client}
}

// folderOf writes layers of files. An empty text deletes a file.
func folderOf(t *testing.T, layers ...files) string {
	dir := t.TempDir()
	all := files{}
	for _, layer := range layers {
		maps.Copy(all, layer)
	}
	for name, text := range all {
		if text != "" {
			check(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
			check(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
		}
	}
	return dir
}

func commit(t *testing.T, dir string) (url string) {
	for _, args := range []string{"init", "add --all", "-c user.name=test -c user.email=test@example.com commit --message=test"} {
		command := exec.Command("git", strings.Fields(args)...)
		command.Dir = dir
		command.Env = append(os.Environ(), "GIT_CONFIG_GLOBAL="+os.DevNull)
		check(t, command.Run())
	}
	return "file://" + dir
}

// noMemory is the store of a set that has generated nothing.
type noMemory struct{ MemoryStore }

func (noMemory) Load(context.Context, any) (string, error) { return "", nil }

func snapshotOf(t *testing.T, planner *apply.Planner, from sources.Options, flags func(*Source)) *Snapshot {
	t.Helper()
	origin, err := sources.New(from)
	check(t, err)
	source := &Source{Origin: tree.OpenerOf(origin), Planner: planner, Namespace: "shop", Inventory: inventory.InMemory(), Memory: noMemory{}}
	source.Render.Path = "deploy"
	if flags != nil {
		flags(source)
	}
	_, err = source.Fetch(t.Context())
	check(t, err)
	snap, err := source.Newest(t.Context(), false)
	check(t, err)
	return snap
}

var (
	plainFiles = files{
		"deploy/a.yaml": configMap("a"), "deploy/b.yaml": configMap("b"), "other/a.yaml": configMap("a"),
		"deploy/built/kustomization.yaml": "resources: [../../base]",
		"base/kustomization.yaml":         "resources: [c.yaml]\nconfigMapGenerator: [{name: g, files: [in]}]",
		"base/c.yaml":                     configMap("c"), "base/in": "1",
	}
	chartFiles = files{
		"deploy/Chart.yaml":       "{apiVersion: v2, name: shop, version: 1.0.0, dependencies: [{name: db, repository: 'file://../db'}]}",
		"deploy/templates/a.yaml": configMap("a"), "prod.yaml": "a: 1",
		"db/Chart.yaml": "{apiVersion: v2, name: db, version: 1.0.0}", "db/templates/b.yaml": configMap("b"),
	}
)

func withValues(s *Source) { s.Chart.ValuesFiles = []string{"prod.yaml"} }

func TestInputsAreTheSameWhereverTheFilesComeFrom(t *testing.T) {
	planner := smallCluster(t)
	unread := files{"deploy.md": "notes", "base/unused.yaml": configMap("x"), "deploy/x.yaml": configMap("x"), ".sourceignore": "x.yaml"}
	for name, content := range map[string]files{"plain": plainFiles, "chart": chartFiles} {
		want := snapshotOf(t, planner, sources.Options{URL: folderOf(t, content)}, nil).Inputs
		dir := folderOf(t, content, unread)
		cached := sources.Options{URL: commit(t, dir), CacheDir: t.TempDir()}
		foreign := func(s *Source) {
			s.Origin = tree.OpenerOf(sources.Func(func(_ context.Context, _, to string) (string, error) { return "r1", os.CopyFS(to, os.DirFS(dir)) }))
		}
		for i, snap := range []*Snapshot{
			snapshotOf(t, planner, sources.Options{URL: dir}, func(s *Source) { s.Render.Vars = map[string]string{} }),
			snapshotOf(t, planner, sources.Options{URL: dir}, func(s *Source) { s.Render.Path = "./deploy/" }),
			snapshotOf(t, planner, sources.Options{URL: dir}, foreign),
			snapshotOf(t, planner, cached, nil),
			snapshotOf(t, planner, cached, nil),
		} {
			if snap.Inputs != want || want == "" {
				t.Errorf("%s, source %d: %q, want %q", name, i, snap.Inputs, want)
			}
		}
	}
}

func TestInputsFollowEveryChangeThatCanRemoveAnObject(t *testing.T) {
	planner := smallCluster(t)
	seen := map[string]string{}
	differs := func(what string, flags func(*Source), layers ...files) {
		t.Helper()
		inputs := snapshotOf(t, planner, sources.Options{URL: folderOf(t, layers...)}, flags).Inputs
		if other, twice := seen[inputs]; twice {
			t.Errorf("%s has the inputs of %s", what, other)
		}
		seen[inputs] = what
	}
	differs("plain files", nil, plainFiles)
	differs("a deleted file", nil, plainFiles, files{"deploy/a.yaml": ""})
	differs("an ignored file", nil, plainFiles, files{".sourceignore": "b.yaml"})
	differs("a comment in place of a manifest", nil, plainFiles, files{"deploy/a.yaml": "# gone"})
	differs("a deleted kustomization", nil, plainFiles, files{"deploy/built/kustomization.yaml": ""})
	differs("an edited base", nil, plainFiles, files{"base/c.yaml": configMap("d")})
	differs("an edited generator's file", nil, plainFiles, files{"base/in": "2"})
	differs("another path", func(s *Source) { s.Render.Path = "other" }, plainFiles)
	differs("a variable", func(s *Source) { s.Render.Vars = map[string]string{"A": "1"} }, plainFiles)
	differs("another namespace", func(s *Source) { s.Namespace = "other" }, plainFiles)

	differs("a chart", nil, chartFiles)
	differs("a deleted template", nil, chartFiles, files{"deploy/templates/a.yaml": ""})
	differs("a dependency's deleted template", nil, chartFiles, files{"db/templates/b.yaml": ""})
	differs("a values file", withValues, chartFiles)
	differs("an edited values file", withValues, chartFiles, files{"prod.yaml": "a: 2"})
	differs("--set", func(s *Source) { s.Chart.Set = []string{"a=3"} }, chartFiles)
	differs("a release name", func(s *Source) { s.Chart.ReleaseName = "other" }, chartFiles)

	url := commit(t, folderOf(t, files{"base/kustomization.yaml": "resources: [a.yaml]", "base/a.yaml": configMap("a")}))
	remote := files{"deploy/kustomization.yaml": "resources: ['" + url + "//base']"}
	allow := func(s *Source) { s.Render.AllowRemoteBases = true }
	differs("a remote base", allow, remote)
	if again := snapshotOf(t, planner, sources.Options{URL: folderOf(t, remote)}, allow); seen[again.Inputs] != "a remote base" {
		t.Error("a second clone has other inputs")
	}
	base := strings.TrimPrefix(url, "file://")
	check(t, os.WriteFile(filepath.Join(base, "base", "a.yaml"), []byte(configMap("b")), 0o600))
	commit(t, base)
	differs("an edited remote base", allow, remote)

	key, err := age.GenerateX25519Identity()
	check(t, err)
	generated := files{"deploy/kustomization.yaml": "secretGenerator: [{name: g, files: [a.env]}]", "deploy/a.env": encryptedEnv(t, key)}
	differs("a generator's file that a key opens", func(s *Source) { s.AgeKeys = key.String() }, generated)
	// Without the key that Secret cannot be deployed, but Kustomize has named it by then.
	options := render.Options{Files: os.DirFS(folderOf(t, generated))}
	closed, _ := render.Render(t.Context(), options)
	options.Keys, _ = ReadAgeKeys("", key.String())
	if opened, err := render.Render(t.Context(), options); err != nil || opened.Inputs == closed.Inputs {
		t.Error("the key does not count: ", err)
	}
}

func encryptedEnv(t *testing.T, key *age.X25519Identity) string {
	dataKey := make([]byte, 32)
	recipient, err := sopsage.MasterKeyFromRecipient(key.Recipient().String())
	check(t, err)
	check(t, recipient.Encrypt(dataKey))
	tree := sops.Tree{
		Branches: sops.TreeBranches{{{Key: "A", Value: "1"}}},
		Metadata: sops.Metadata{KeyGroups: []sops.KeyGroup{{recipient}}, Version: "3.9.0"},
	}
	mac, err := tree.Encrypt(dataKey, aes.NewCipher())
	check(t, err)
	tree.Metadata.MessageAuthenticationCode, err = aes.NewCipher().Encrypt(mac, dataKey, "")
	check(t, err)
	text, err := new(dotenv.Store).EmitEncryptedFile(tree)
	check(t, err)
	return string(text)
}

func TestWhatAChartLooksUpAndFindsIsKept(t *testing.T) {
	const lookups = `{{ $_ := list (lookup "v1" "ConfigMap" "shop" "named") (lookup "v1" "ConfigMap" "shop" "absent") }}
{{ $_ := list (lookup "v1" "ConfigMap" "shop" "") (lookup "example.com/v1" "Widget" "shop" "w") }}`
	dir := folderOf(t, chartFiles, files{"deploy/templates/lookups.yaml": lookups})
	snap := snapshotOf(t, smallCluster(t), sources.Options{URL: dir}, func(s *Source) {
		for _, name := range []string{"named", "one", "two", "absent", "other"} {
			s.Inventory.Update(object.ID{Kind: "ConfigMap", Namespace: "shop", Name: name}, func(*inventory.Record) {})
		}
	})
	var kept []string
	for id := range snap.Kept {
		kept = append(kept, id.Name)
	}
	if slices.Sort(kept); !slices.Equal(kept, []string{"named", "one", "two"}) {
		t.Fatal(kept)
	}
}
