package render

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path"
	"path/filepath"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/trueup-gitops/trueup/internal/document"
)

// Kustomize downloads an http(s) URL itself, with no timeout, while the build holds the schema. So trueup adds urlMark
// to each such URL's query. With a tab in it the text is no URL to net/url, and Kustomize asks the file system for it.
// As the address of a Git repository it still means the same.
const urlMark = "\ttrueup"

// withoutMarks takes urlMark out of Kustomize's messages.
var withoutMarks = strings.NewReplacer("?"+urlMark, "", "&"+urlMark, "", `?\ttrueup`, "", `&\ttrueup`, "")

var httpURL = regexp.MustCompile(`(?i)^https?://\S+$`)

type download struct {
	content []byte
	err     error
}

// remote is a reference that Kustomize would download or clone.
type remote struct {
	address string
	// mayBeBase is set if Kustomize clones the address when it is no file of manifests.
	mayBeBase bool
}

// remoteAt returns the remote reference that Kustomize means by a path, if any.
func (f *sourceFS) remoteAt(at string) (remote, bool) {
	for suffix, wanted := range f.remotes {
		if strings.HasSuffix(filepath.ToSlash(at), suffix) && !f.isFile(at) {
			return wanted, true
		}
	}
	return remote{}, false
}

// readRemote returns a remote file. After an error, Kustomize either gives up or clones the address with Git.
func (f *sourceFS) readRemote(wanted remote) ([]byte, error) {
	got := download{err: errors.New("it is no file")}
	if httpURL.MatchString(wanted.address) {
		got = f.download(wanted.address)
	}
	if err := f.ctx.Err(); err != nil {
		_ = f.fail(err)
		return nil, nil // An error would make Kustomize start a clone that nobody waits for.
	}
	// A Git host shows a page at a repository's URL. That page differs at each request, and is no input.
	if got.err == nil && wanted.mayBeBase && strings.HasPrefix(http.DetectContentType(got.content), "text/html") {
		got.err = errors.New("it is a web page")
	}
	if got.err != nil {
		if !f.schema.extended {
			f.schema.release() // The first call of the file system after the clone takes the schema back.
		}
		return nil, got.err
	}
	f.inputs.add(wanted.address, got.content)
	return f.markURLs(got.content, false), nil
}

// download lets other builds run while it waits.
func (f *sourceFS) download(address string) download {
	got, asked := f.downloads[address]
	if !asked {
		f.schema.release()
		got.content, got.err = get(f.ctx, address)
		f.schema.acquire()
		f.downloads[address] = got
	}
	return got
}

func get(ctx context.Context, address string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, err
	}
	response, err := new(http.Client).Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode < 200 || response.StatusCode > 299 {
		return nil, fmt.Errorf("HTTP %s", response.Status)
	}
	content, err := io.ReadAll(io.LimitReader(response.Body, maxFileBytes+1))
	if len(content) > maxFileBytes {
		return nil, fmt.Errorf("it is larger than %d MiB", maxFileBytes>>20)
	}
	return content, err
}

// markURLs returns YAML with urlMark on each URL that Kustomize would download. Such URLs are in configuration, and in
// the documents of built-in plugins.
func (f *sourceFS) markURLs(text []byte, isConfiguration bool) []byte {
	if !f.AllowRemoteBases || (!isConfiguration && !bytes.Contains(text, []byte("builtin"))) {
		return text
	}
	var rewritten bytes.Buffer
	encoder := yaml.NewEncoder(&rewritten)
	changed := false
	err := document.Nodes("remote", text, func(root *yaml.Node) error {
		value, err := document.Value(root) // It also refuses aliases that would make the walk endless.
		if err != nil {
			return err
		}
		if content, _ := value.(map[string]any); isConfiguration || content["apiVersion"] == "builtin" {
			changed = f.markNode(root, "") || changed
		}
		return encoder.Encode(root)
	})
	if errors.Join(err, encoder.Close()) != nil || !changed {
		return text // Its syntax is for Kustomize to judge.
	}
	return rewritten.Bytes()
}

// markNode marks the URLs at and below a field, and reports whether there were any.
func (f *sourceFS) markNode(node *yaml.Node, field string) (changed bool) {
	switch node = document.Resolved(node); node.Kind {
	case yaml.MappingNode:
		for _, pair := range document.Pairs(node) {
			changed = f.markNode(pair.Value, strings.TrimPrefix(field+"."+pair.Key.Value, ".")) || changed
		}
	case yaml.SequenceNode:
		for _, item := range node.Content {
			changed = f.markNode(item, field) || changed
		}
	case yaml.ScalarNode:
		if marked := f.markReference(node.Value, withinGenerator(field)); marked != node.Value {
			node.Value = marked
			node.Style = yaml.DoubleQuotedStyle
			changed = true
		}
	}
	return changed
}

func (f *sourceFS) markReference(text, field string) string {
	role, namesFile := fileFields[field]
	if !namesFile || strings.Contains(text, urlMark) {
		return text
	}
	if isInline(text, role) {
		return string(f.markURLs([]byte(text), role == roleConfiguration))
	}
	prefix, address := "", text
	if field == "files" { // A generator names a key after its file, unless the key is given.
		prefix = path.Base(text) + "="
		if key, file, keyed := strings.Cut(text, "="); keyed {
			prefix, address = key+"=", file
		}
	}
	wanted := remote{address: address, mayBeBase: role == roleResource || role == roleConfiguration}
	if !httpURL.MatchString(address) {
		if remoteReference.MatchString(address) {
			f.remotes["/"+path.Clean(address)] = wanted
		}
		return text
	}
	if field == "components" {
		f.download(address) // Kustomize clones a component at once, so this is the only chance to meet a silent server.
		return text
	}
	marked, _, _ := strings.Cut(address, "#")
	if strings.Contains(marked, "?") {
		marked += "&" + urlMark
	} else {
		marked += "?" + urlMark
	}
	f.remotes["/"+path.Clean(marked)] = wanted
	return prefix + marked
}
