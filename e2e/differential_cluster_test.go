package e2e

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"

	"github.com/trueup-gitops/trueup/internal/chart"
	"github.com/trueup-gitops/trueup/internal/generated"
)

// These are the intended differences between a cluster under Helm and one under trueup:
//   - Each marks its objects in its own way, and keeps its own records.
//   - Helm generates values anew at each upgrade. trueup's must stay.
//   - Helm runs hooks at each upgrade, and trueup only if a manifest has changed.
//   - Helm leaves a hook that the chart no longer has, and trueup prunes it.
//   - trueup creates what is new in crds/ at an upgrade too.
//   - After a failure trueup leaves the hooks that have succeeded, and prunes nothing.

// unlike matches the fields that differ whatever the chart: the marks, and what the server gives each object.
var unlike = regexp.MustCompile(`^/(status|metadata/(uid|resourceVersion|generation|creationTimestamp|managedFields))\b|` +
	`^/metadata/(labels/(trueup\.gitops~1|app\.kubernetes\.io~1managed-by)|annotations/meta\.helm\.sh~1)|` +
	`^/spec/(clusterIPs?|healthCheckNodePort|ports/[^/]+/nodePort)\b|controller-uid$|^/metadata/labels/.*job-name$|annotations/deprecated\.daemonset`)

// fields is an object's leaves.
type fields = map[string]string

func isHook(object fields) bool { return object["/metadata/annotations/helm.sh~1hook"] != "" }

// objects returns what has been deployed, by Kind/namespace/name, with $NS for the namespace.
func (d *deployer) objects() map[string]fields {
	served, _ := must(discovery.NewDiscoveryClientForConfig(d.plane.Admin))(d.T).ServerPreferredResources() // An aggregated API has no server here.
	found := map[string]fields{}
	for _, group := range served {
		version := must(schema.ParseGroupVersion(group.GroupVersion))(d.T)
		for _, resource := range group.APIResources {
			if !slices.Contains(resource.Verbs, "watch") || (d.plane == shared && (!resource.Namespaced || strings.HasSuffix(version.Group, ".example.com"))) {
				continue
			}
			within := metav1.NamespaceAll
			if d.plane == shared {
				within = d.ns
			}
			list, err := d.client.Resource(version.WithResource(resource.Name)).Namespace(within).List(d.Context(), metav1.ListOptions{})
			if err != nil && d.plane == shared { // Another test has removed the kind.
				continue
			}
			check(d.T, err)
			for _, u := range list.Items {
				keys := u.GetAnnotations()
				marks := u.GetLabels()["trueup.gitops/name"] + keys["meta.helm.sh/release-name"] + keys[helmHook] + keys["helm.sh/resource-policy"]
				if (marks != "" || u.GetKind() == "CustomResourceDefinition") && u.GetDeletionTimestamp() == nil {
					found[d.addressOf(&u)] = d.comparable(&u)
				}
			}
		}
	}
	return found
}

func (d *deployer) withoutNamespace(text string) string {
	if d.plane != shared {
		return text
	}
	return regexp.MustCompile(`^`+d.ns+`$`).ReplaceAllLiteralString(text, "$NS")
}

func (d *deployer) addressOf(u *unstructured.Unstructured) string {
	return u.GetKind() + "/" + d.withoutNamespace(u.GetNamespace()) + "/" + u.GetName()
}

func (d *deployer) comparable(u *unstructured.Unstructured) fields {
	leaves := generated.Fields(u)
	maps.DeleteFunc(leaves, func(name, _ string) bool { return unlike.MatchString(name) })
	leaves["/metadata/namespace"] = d.withoutNamespace(leaves["/metadata/namespace"])
	return leaves
}

// chance is what differs between two runs of helm template.
type chance struct {
	// fields are written Kind/name/field. steadyNames are written Kind/name.
	fields, steadyNames map[string]bool
}

func (c *comparison) generated(flags []string) chance {
	render := func() map[string]fields {
		text := must(c.theirs.helm(append([]string{"template", "app", c.ours.source, "--kube-version=1.34.0"}, flags...)...))(c.T)
		objects := map[string]fields{}
		for _, o := range must(chart.Parse(text[strings.Index(text, "---"):]))(c.T) {
			objects[o.GetKind()+"/"+o.GetName()] = generated.Fields(o.Unstructured)
		}
		return objects
	}
	found := chance{fields: map[string]bool{}, steadyNames: map[string]bool{}}
	one := render()
	time.Sleep(time.Second) // So that the clock differs too.
	other := render()
	for name, object := range one {
		found.steadyNames[name] = other[name] != nil
		for field, text := range object {
			if other[name] != nil && other[name][field] != text {
				found.fields[name+field] = true
			}
		}
	}
	return found
}

// nameOf returns a name without what is left to chance.
func (g chance) nameOf(kind, name string) string {
	stem := name[:strings.LastIndex(name, "-")+1]
	for known, isSteady := range g.steadyNames {
		if !isSteady && !g.steadyNames[kind+"/"+name] && strings.HasPrefix(known, kind+"/"+stem) && len(known) == len(kind+"/"+name) {
			return stem + "*"
		}
	}
	return name
}

func (g chance) runs(jobs []string) (names []string) {
	for _, name := range jobs {
		names = append(names, g.nameOf("Job", name))
	}
	return names
}

func (g chance) apply(objects map[string]fields) map[string]fields {
	named := map[string]fields{}
	for address, object := range objects {
		parts := strings.SplitN(address, "/", 3)
		name := g.nameOf(parts[0], parts[2])
		for field, text := range object {
			object[field] = strings.ReplaceAll(text, parts[2], name)
		}
		named[parts[0]+"/"+parts[1]+"/"+name] = object
	}
	return named
}

// compare returns the number of objects that both clusters have.
func (c *comparison) compare(step string, g chance, failed bool) (count int) {
	ours, theirs := g.apply(c.ours.objects()), g.apply(c.theirs.objects())
	for _, address := range keysOfBoth(ours, theirs) {
		our, their := ours[address], theirs[address]
		switch {
		case our == nil && isHook(their) && !g.steadyNames[withoutMiddle(address)], their == nil && failed:
		case their == nil && strings.HasPrefix(address, "CustomResourceDefinition/") && c.steps > 1:
		case our == nil || their == nil:
			c.Errorf("%s: %s exists under trueup: %t, and under Helm: %t", step, address, our != nil, their != nil)
		default:
			count++
			c.compareObject(step, address, our, their, g)
		}
	}
	return count
}

func (c *comparison) compareObject(step, address string, our, their fields, g chance) {
	for _, field := range keysOfBoth(our, their) {
		isChecksum := len(our[field]) == 64 && strings.Contains(field, "/annotations/")
		switch earlier, isKept := c.kept[address+field]; {
		case !g.fields[withoutMiddle(address)+field] || our[field] == "" || their[field] == "":
			if our[field] != their[field] {
				c.Errorf("%s: %s%s is %.300q under trueup, and %.300q under Helm", step, address, field, our[field], their[field])
			}
		case isChecksum:
		case isKept && earlier != our[field]:
			c.Errorf("%s: %s%s is generated, and has changed under trueup", step, address, field)
		default:
			c.kept[address+field] = our[field]
		}
	}
}

func withoutMiddle(address string) string {
	parts := strings.SplitN(address, "/", 3)
	return parts[0] + "/" + parts[2]
}

func keysOfBoth[V any](one, other map[string]V) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(slices.Collect(maps.Keys(one)), maps.Keys(other)))))
}
