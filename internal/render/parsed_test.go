package render

import (
	"os"
	"reflect"
	"slices"
	"testing"
	"testing/fstest"
)

func TestCacheOfPlainFilesChangesNoResult(t *testing.T) {
	const job = "apiVersion: batch/v1\nkind: Job\nmetadata: {generateName: j-, namespace: n, labels: {a: b}, annotations: {argocd.argoproj.io/hook: PreSync}}\n"
	files := fstest.MapFS{
		"plain.yaml":   {Data: []byte(clean + "---\n" + job)},
		"warned.yaml":  {Data: []byte("apiVersion: v1\nkind: ConfigMap\nmetadata: {name: w, annotations: {trueup.gitops/pause: 1h}}\n")},
		"secret.yaml":  {Data: []byte("apiVersion: v1\nkind: Secret\nmetadata: {name: s}\nstringData: {a: b}\n")},
		"aliases.yaml": {Data: []byte("apiVersion: v1\nkind: ConfigMap\nmetadata: {name: &n a}\ndata: {a: *n}\n")},
		"empty.yaml":   {},
	}
	options := Options{Files: files, Cache: BuildCache{Dir: t.TempDir()}}
	damage := func(change func([]byte) []byte) {
		name := options.cacheFile("files", "", ".")
		data, err := os.ReadFile(name)
		if err != nil || os.WriteFile(name, change(data), 0o600) != nil {
			t.Fatal("cannot damage the cache: ", err)
		}
	}
	for _, c := range []struct {
		change func()
		kept   []string
	}{
		{func() {}, []string{"plain.yaml", "warned.yaml"}},
		{func() {}, []string{"plain.yaml", "warned.yaml"}},
		{func() { damage(func(data []byte) []byte { return data[:len(data)/2] }) }, []string{"plain.yaml", "warned.yaml"}},
		{func() { damage(func(data []byte) []byte { data[len(data)/2]++; return data }) }, []string{"plain.yaml", "warned.yaml"}},
		{func() { files["plain.yaml"].Data = []byte(head) }, []string{"plain.yaml", "warned.yaml"}},
		{func() { files["moved.yaml"] = files["plain.yaml"]; delete(files, "plain.yaml") }, []string{"moved.yaml", "warned.yaml"}},
	} {
		c.change()
		want, wantErr := Render(t.Context(), Options{Files: files})
		got, err := Render(t.Context(), options)
		if err != nil || wantErr != nil || len(want.Warnings) == 0 || !reflect.DeepEqual(got, want) {
			t.Fatalf("with the cache: %+v, %v\nwithout: %+v, %v", got, err, want, wantErr)
		}
		parsed, _ := readCached[parsedFiles](options.cacheFile("files", "", "."))
		var kept []string
		for _, file := range parsed {
			kept = append(kept, file.Manifests[0].File())
		}
		if slices.Sort(kept); !slices.Equal(kept, c.kept) {
			t.Errorf("the cache has %v, want %v", kept, c.kept)
		}
	}
}
