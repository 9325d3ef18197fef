package gotk

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/Masterminds/semver/v3"
	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/object"
)

// Controller is how one of Flux's controllers is run. The zero value is a controller of Flux 2.9 with no flags.
type Controller struct {
	args []string
	// version is that of its image, or nil.
	version *semver.Version
}

// FindController reads the Deployment of the controller with this name, in a namespace or else in flux-system. It returns
// the zero value if it finds none, or may not read it.
func FindController(ctx context.Context, client *cluster.Client, name, namespace string) Controller {
	for _, at := range slices.Compact([]string{namespace, "flux-system"}) {
		u, _, _ := client.Find(ctx, object.ID{Group: appsv1.GroupName, Kind: "Deployment", Namespace: at, Name: name})
		var deployment appsv1.Deployment
		if u == nil || runtime.DefaultUnstructuredConverter.FromUnstructured(u.Object, &deployment) != nil {
			continue
		}
		for _, container := range deployment.Spec.Template.Spec.Containers {
			if container.Name == "manager" {
				return NewController(container.Image, container.Args)
			}
		}
	}
	return Controller{}
}

// NewController returns the controller that runs an image with these arguments.
func NewController(image string, args []string) Controller {
	tagged, _, _ := strings.Cut(image, "@")
	version, _ := semver.StrictNewVersion(strings.TrimPrefix(tagged[strings.LastIndex(tagged, ":")+1:], "v")) // Any other tag says nothing.
	return Controller{args: args, version: version}
}

// Values returns the values that a flag is given, in order. A flag with no value has "true".
func (c Controller) Values(flag string) (values []string) {
	for i, arg := range c.args {
		switch value, joined := strings.CutPrefix(arg, "--"+flag+"="); {
		case joined:
			values = append(values, value)
		case arg != "--"+flag:
		case i+1 < len(c.args) && !strings.HasPrefix(c.args[i+1], "-"):
			values = append(values, c.args[i+1])
		default:
			values = append(values, "true")
		}
	}
	return values
}

// Value returns the last value of a flag, or "".
func (c Controller) Value(flag string) string {
	values := append([]string{""}, c.Values(flag)...)
	return values[len(values)-1]
}

// Has reports whether a switch is on.
func (c Controller) Has(flag string) bool {
	on, _ := strconv.ParseBool(c.Value(flag)) // Without a value it is off.
	return on
}

// Gate reports whether a feature gate is on.
func (c Controller) Gate(name string, byDefault bool) bool {
	on := byDefault
	for setting := range strings.SplitSeq(strings.Join(c.Values("feature-gates"), ","), ",") {
		if value, named := strings.CutPrefix(strings.TrimSpace(setting), name+"="); named {
			on, _ = strconv.ParseBool(value) // The controller does not start with any other value.
		}
	}
	return on
}

// IsBefore reports whether the controller is known to be older than version 1.minor.
func (c Controller) IsBefore(minor uint64) bool {
	return c.version != nil && c.version.LessThan(semver.New(1, minor, 0, "0", ""))
}
