package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/yaml"

	"github.com/trueup-gitops/trueup/e2e/internal/rig"
)

// world is one test's namespace, source folder and user. In any text given to it, $NS stands for the namespace.
type world struct {
	*testing.T
	plane  *rig.Plane
	client dynamic.Interface
	user   rig.User
	ns     string
	// home is scratch space, and source the folder of manifests.
	home, source, kubeconfig string
	// flags and env go to every run of trueup.
	flags, env []string
	daemons    []*daemon
}

type files = map[string]string

var worlds atomic.Int64

func newWorld(t *testing.T) *world {
	t.Helper()
	t.Parallel()
	return worldOn(t, shared)
}

func worldOn(t *testing.T, plane *rig.Plane) *world {
	t.Helper()
	w := &world{T: t, plane: plane, user: plane.NewUser(), ns: fmt.Sprintf("t%d", worlds.Add(1)), home: t.TempDir()}
	w.client = must(dynamic.NewForConfig(plane.Admin))(t)
	w.source, w.kubeconfig = filepath.Join(w.home, "source"), filepath.Join(w.home, "kubeconfig")
	check(t, os.Mkdir(w.source, 0o700))
	check(t, rig.WriteKubeconfig(w.kubeconfig, w.user.Config, w.ns))
	w.flags = []string{"--source", w.source, "--name", "app", "--prune", "--override-manager", "node-fetch"}
	w.create("test", namespace("$NS"))
	return w
}

func (w *world) expand(text string) string { return strings.ReplaceAll(text, "$NS", w.ns) }

// manifests replaces the source with one file of these documents.
func (w *world) manifests(documents ...string) {
	w.Helper()
	w.write(files{"app.yaml": strings.Join(documents, "\n---\n")})
}

// write puts files in the source. Each appears whole, as a daemon may be reading.
func (w *world) write(content files) {
	w.Helper()
	for name, text := range content {
		w.writeAt(filepath.Join(w.source, name), text)
	}
}

// file writes a file outside the source, and returns its path.
func (w *world) file(name, text string) string {
	w.Helper()
	w.writeAt(filepath.Join(w.home, name), text)
	return filepath.Join(w.home, name)
}

func (w *world) writeAt(path, text string) {
	w.Helper()
	check(w.T, os.MkdirAll(filepath.Dir(path), 0o700))
	check(w.T, os.WriteFile(filepath.Join(w.home, "next"), []byte(w.expand(text)), 0o600))
	check(w.T, os.Rename(filepath.Join(w.home, "next"), path))
}

type kind struct {
	groupVersion, plural string
	namespaced           bool
}

var kinds = map[string]kind{
	"ConfigMap": {"v1", "configmaps", true}, "Secret": {"v1", "secrets", true}, "Service": {"v1", "services", true},
	"ServiceAccount": {"v1", "serviceaccounts", true}, "PersistentVolumeClaim": {"v1", "persistentvolumeclaims", true},
	"Namespace": {"v1", "namespaces", false}, "Event": {"v1", "events", true}, "Pod": {"v1", "pods", true},
	"Deployment": {"apps/v1", "deployments", true}, "Job": {"batch/v1", "jobs", true},
	"StatefulSet": {"apps/v1", "statefulsets", true}, "ReplicaSet": {"apps/v1", "replicasets", true},
	"HorizontalPodAutoscaler": {"autoscaling/v2", "horizontalpodautoscalers", true},
	"NetworkPolicy":           {"networking.k8s.io/v1", "networkpolicies", true},
	"Role":                    {"rbac.authorization.k8s.io/v1", "roles", true}, "RoleBinding": {"rbac.authorization.k8s.io/v1", "rolebindings", true},
	"ClusterRole":                      {"rbac.authorization.k8s.io/v1", "clusterroles", false},
	"Lease":                            {"coordination.k8s.io/v1", "leases", true},
	"APIService":                       {"apiregistration.k8s.io/v1", "apiservices", false},
	"CustomResourceDefinition":         {"apiextensions.k8s.io/v1", "customresourcedefinitions", false},
	"MutatingWebhookConfiguration":     {"admissionregistration.k8s.io/v1", "mutatingwebhookconfigurations", false},
	"ValidatingWebhookConfiguration":   {"admissionregistration.k8s.io/v1", "validatingwebhookconfigurations", false},
	"ValidatingAdmissionPolicy":        {"admissionregistration.k8s.io/v1", "validatingadmissionpolicies", false},
	"ValidatingAdmissionPolicyBinding": {"admissionregistration.k8s.io/v1", "validatingadmissionpolicybindings", false},
	"StorageClass":                     {"storage.k8s.io/v1", "storageclasses", false},
	"LimitRange":                       {"v1", "limitranges", true},
	"ResourceQuota":                    {"v1", "resourcequotas", true},
	"Widget":                           {"$NS.example.com/v1", "widgets", true},
	"Kustomization":                    {"kustomize.toolkit.fluxcd.io/v1", "kustomizations", true},
	"HelmRelease":                      {"helm.toolkit.fluxcd.io/v2", "helmreleases", true},
	"GitRepository":                    {"source.toolkit.fluxcd.io/v1", "gitrepositories", true},
	"OCIRepository":                    {"source.toolkit.fluxcd.io/v1", "ocirepositories", true},
	"HelmRepository":                   {"source.toolkit.fluxcd.io/v1", "helmrepositories", true},
	"HelmChart":                        {"source.toolkit.fluxcd.io/v1", "helmcharts", true},
	"DaemonSet":                        {"apps/v1", "daemonsets", true},
	"ScaledObject":                     {"keda.sh/v1alpha1", "scaledobjects", true},
	"Rollout":                          {"argoproj.io/v1", "rollouts", true},
	"HTTPRoute":                        {"gateway.networking.k8s.io/v1", "httproutes", true},
	"CephCluster":                      {"ceph.rook.io/v1", "cephclusters", true},
	"Bucket":                           {"source.toolkit.fluxcd.io/v1", "buckets", true},
	"ExternalArtifact":                 {"source.toolkit.fluxcd.io/v1", "externalartifacts", true},
}

// at addresses Kind/name or Kind/namespace/name.
func (w *world) at(address string) (dynamic.ResourceInterface, string) {
	parts := strings.Split(w.expand(address), "/")
	k, known := kinds[parts[0]]
	if !known {
		w.Fatalf("no such kind: %s", address)
	}
	version, _ := schema.ParseGroupVersion(w.expand(k.groupVersion))
	resource, name := w.client.Resource(version.WithResource(k.plural)), parts[len(parts)-1]
	switch {
	case !k.namespaced:
		return resource, name
	case len(parts) == 3:
		return resource.Namespace(parts[1]), name
	}
	return resource.Namespace(w.ns), name
}

func (w *world) parse(manifest string) (*unstructured.Unstructured, dynamic.ResourceInterface) {
	w.Helper()
	u := &unstructured.Unstructured{}
	check(w.T, u.UnmarshalJSON(must(yaml.YAMLToJSON([]byte(w.expand(manifest))))(w.T)))
	resource, _ := w.at(strings.ReplaceAll(u.GetKind()+"/"+u.GetNamespace()+"/"+u.GetName(), "//", "/"))
	return u, resource
}

func (w *world) create(manager, manifest string) {
	w.Helper()
	u, resource := w.parse(manifest)
	must(resource.Create(context.Background(), u, metav1.CreateOptions{FieldManager: manager}))(w.T)
}

func (w *world) apply(manager, manifest string) {
	w.Helper()
	u, resource := w.parse(manifest)
	must(resource.Apply(context.Background(), u.GetName(), u, metav1.ApplyOptions{FieldManager: manager, Force: true}))(w.T)
}

// tryEdit sends a merge patch, or a JSON patch if it is a list. Either may be written as YAML.
func (w *world) tryEdit(manager, address, patch string, subresource ...string) error {
	body, err := yaml.YAMLToJSON([]byte(w.expand(patch)))
	if err != nil {
		return err
	}
	patchType := types.MergePatchType
	if body[0] == '[' {
		patchType = types.JSONPatchType
	}
	resource, name := w.at(address)
	_, err = resource.Patch(context.Background(), name, patchType, body, metav1.PatchOptions{FieldManager: manager}, subresource...)
	return err
}

func (w *world) edit(manager, address, patch string, subresource ...string) {
	w.Helper()
	check(w.T, w.tryEdit(manager, address, patch, subresource...))
}

func (w *world) annotate(address, key, value string) {
	w.Helper()
	w.edit("kubectl-annotate", address, fmt.Sprintf(`{metadata: {annotations: {%q: %s}}}`, key, value))
}

func (w *world) tryRemove(address string) error {
	resource, name := w.at(address)
	return resource.Delete(context.Background(), name, metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)})
}

func (w *world) remove(address string) {
	w.Helper()
	check(w.T, w.tryRemove(address))
}

// get returns nil if there is no such object.
func (w *world) get(address string) *unstructured.Unstructured {
	w.Helper()
	resource, name := w.at(address)
	u, err := resource.Get(context.Background(), name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	check(w.T, err)
	return u
}

func (w *world) list(kind string) []unstructured.Unstructured {
	w.Helper()
	resource, _ := w.at(kind + "/")
	return must(resource.List(context.Background(), metav1.ListOptions{}))(w.T).Items
}

// absent is a field that an object lacks, and noObject any field of one that does not exist.
const absent, noObject = "<absent>", "<no object>"

var listAll = metav1.ListOptions{ResourceVersion: "0"}

// value returns a field as text. Its path is keys and indexes, separated by spaces.
func (w *world) value(address, path string) string {
	w.Helper()
	if u := w.get(address); u != nil {
		return textAt(u.Object, path)
	}
	return noObject
}

func textAt(node any, path string) string {
	for key := range strings.FieldsSeq(path) {
		switch parent := node.(type) {
		case map[string]any:
			node = parent[key]
		case []any:
			if node = nil; int(key[0]-'0') < len(parent) {
				node = parent[key[0]-'0']
			}
		default:
			node = nil
		}
	}
	switch node := node.(type) {
	case nil:
		return absent
	case string:
		return node
	}
	text, _ := json.Marshal(node)
	return string(text)
}

func (w *world) expect(address, path, want string) {
	w.Helper()
	if got := w.value(address, path); got != w.expand(want) {
		w.Fatalf("%s %s is %s, want %s", address, path, got, w.expand(want))
	}
}

func (w *world) await(address, path, want string) {
	w.Helper()
	eventually(w.T, fmt.Sprintf("%s %s is %s", address, path, want), func() bool { return w.value(address, path) == w.expand(want) })
}

// stays checks that a field keeps its value though every running daemon has looked at the object. Each makes a pass
// before the wait, to show that it is at work, and one after, when its watch has long caught up.
func (w *world) stays(address, path, want string) {
	w.Helper()
	running := slices.DeleteFunc(slices.Clone(w.daemons), (*daemon).ended)
	if len(running) == 0 {
		w.Fatal("no daemon is running, so nothing could have changed it")
	}
	for _, d := range running {
		d.pass()
	}
	throughout(w.T, fmt.Sprintf("%s %s is %s", address, path, want), func() bool { return w.value(address, path) == want })
	for _, d := range running {
		d.pass()
	}
	w.expect(address, path, want)
}

func (w *world) awaitGone(address string) {
	w.Helper()
	w.await(address, "kind", noObject)
}

// gone counts a Namespace as gone once it terminates, as no controller finishes that here.
func (w *world) gone(address string) bool {
	w.Helper()
	u := w.get(address)
	return u == nil || u.GetDeletionTimestamp() != nil
}

func (w *world) expectGone(addresses ...string) {
	w.Helper()
	for _, address := range addresses {
		if !w.gone(address) {
			w.Fatalf("%s still exists", address)
		}
	}
}

// keeps checks at the end of the test that these very objects still exist.
func (w *world) keeps(addresses ...string) {
	w.Helper()
	for _, address := range addresses {
		uid := w.value(address, "metadata uid")
		if uid == noObject {
			w.Fatalf("%s does not exist", address)
		}
		w.Cleanup(func() {
			if w.gone(address) || w.value(address, "metadata uid") != uid {
				w.Errorf("%s was not kept", address)
			}
		})
	}
}

func (w *world) managers(address string) []string {
	w.Helper()
	var names []string
	for _, entry := range w.get(address).GetManagedFields() {
		names = append(names, entry.Manager)
	}
	slices.Sort(names)
	return names
}

func (w *world) kubectl(args ...string) string {
	w.Helper()
	config := filepath.Join(w.home, "admin.kubeconfig")
	check(w.T, rig.WriteKubeconfig(config, w.plane.Admin, w.ns))
	command := exec.Command(must(rig.Asset("kubectl"))(w.T), append([]string{"--kubeconfig", config, "--cache-dir", filepath.Join(w.home, "kubectl")}, args...)...)
	return must(rig.Run(command))(w.T)
}

// requestsDuring returns what trueup asks of the API server while do runs.
func (w *world) requestsDuring(do func()) []rig.Request {
	w.Helper()
	before := len(must(w.plane.Requests(w.user))(w.T))
	do()
	return must(w.plane.Requests(w.user))(w.T)[before:]
}

// writesDuring leaves out a guard's own status, whose writes have their own test.
func (w *world) writesDuring(do func()) []rig.Request {
	w.Helper()
	return slices.DeleteFunc(slices.Clone(w.requestsDuring(do)), func(r rig.Request) bool { return !r.IsWrite() || isStatus(r.ObjectRef.Name) })
}

func isStatus(name string) bool { return strings.HasPrefix(name, "trueup-status") }

func (w *world) withoutWrites(do func()) {
	w.Helper()
	if writes := w.writesDuring(do); len(writes) > 0 {
		w.Fatalf("expected no write, got %v", writes)
	}
}

// events returns the type, reason and message of the Events on objects of this name.
func (w *world) events(name string) string {
	w.Helper()
	var all strings.Builder
	for _, event := range w.list("Event") {
		if textAt(event.Object, "involvedObject name") == name {
			fmt.Fprintln(&all, event.Object["type"], event.Object["reason"], event.Object["message"])
		}
	}
	return all.String()
}

func (w *world) awaitEvent(name string, parts ...string) {
	w.Helper()
	eventually(w.T, fmt.Sprintf("%s has an Event with %q", name, parts), func() bool { return hasLine(w.events(name), parts...) })
}

func hasLine(text string, parts ...string) bool {
	return slices.ContainsFunc(strings.Split(text, "\n"), func(line string) bool {
		return !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(line, part) })
	})
}
