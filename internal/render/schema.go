package render

import (
	"bytes"
	"fmt"
	"path/filepath"
	"sync"

	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/api/resmap"
	"sigs.k8s.io/kustomize/api/types"
	"sigs.k8s.io/kustomize/kyaml/filesys"
	"sigs.k8s.io/kustomize/kyaml/openapi"
)

// schemaMutex guards the schema that Kustomize keeps in a global. Outside a build, nothing may use that schema, as
// a resource's GetGvk and CurId do.
var schemaMutex sync.Mutex

// schemaLock is one build's use of schemaMutex. The build lets go while it waits for a remote server.
type schemaLock struct {
	held bool
	// extended is set once a kustomization may have added to the schema.
	extended bool
	// lostExtension is set if the build went on after such an addition was taken back.
	lostExtension bool
}

func (l *schemaLock) acquire() {
	if l.held {
		return
	}
	schemaMutex.Lock()
	l.held = true
	l.lostExtension = l.extended
	openapi.Schema()
}

// release leaves Kubernetes' own schema for the next build.
func (l *schemaLock) release() {
	if !l.held {
		return
	}
	if l.extended {
		openapi.ResetOpenAPI()
	}
	l.held = false
	schemaMutex.Unlock()
}

// Kustomize builds as Flux does. Flux's own function parses Kubernetes' schema anew for each build, which takes
// ten times as long as a small build. This one does so only after a kustomization that may have added to it.
func Kustomize(files filesys.FileSystem, dir string) (resmap.ResMap, error) {
	return new(schemaLock).kustomize(files, dir)
}

func (l *schemaLock) kustomize(files filesys.FileSystem, dir string) (built resmap.ResMap, err error) {
	l.acquire()
	defer l.release()
	defer func() {
		if cause := recover(); cause != nil { // Kustomize panics on some invalid objects.
			err = fmt.Errorf("recovered from kustomize build panic: %v", cause)
		}
	}()
	options := &krusty.Options{LoadRestrictions: types.LoadRestrictionsNone, PluginConfig: types.DisabledPluginConfig()}
	return krusty.MakeKustomizer(options).Run(schemaWatch{FileSystem: files, lock: l}, dir)
}

// schemaWatch notices a kustomization that may add to the schema.
type schemaWatch struct {
	filesys.FileSystem
	lock *schemaLock
}

func (w schemaWatch) ReadFile(path string) ([]byte, error) {
	content, err := w.FileSystem.ReadFile(path)
	if isKustomization(filepath.Base(path)) && bytes.Contains(bytes.ToLower(content), []byte("openapi")) {
		w.lock.extended = true
	}
	return content, err
}
