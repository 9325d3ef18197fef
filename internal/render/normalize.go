package render

import (
	"encoding/base64"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/fluxcd/pkg/ssa/utils"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/trueup-gitops/trueup/internal/field"
	"github.com/trueup-gitops/trueup/internal/object"
)

// normalize makes a manifest fit to apply. Unlike ssa's normalize it drops no unknown field, so that a misspelt
// one is refused and a newer one is sent.
func normalize(u *unstructured.Unstructured) (warnings []string, err error) {
	if _, err := schema.ParseGroupVersion(u.GetAPIVersion()); err != nil {
		return nil, fmt.Errorf("apiVersion %q is not of the form group/version", u.GetAPIVersion())
	}
	if name := u.GetName(); name == "." || name == ".." || strings.ContainsAny(name+u.GetNamespace(), "/%") {
		return nil, fmt.Errorf("a name or namespace may not be . or .., or contain / or %%")
	}
	stripExport(u)
	kind := u.GroupVersionKind().GroupKind()
	if object.IsBuiltIn(kind.Group) {
		dropNulls(u.Object, "")
	} else {
		// In a custom resource a null can mean something, as in Helm's values.
		dropNulls(u.Object["metadata"], "metadata")
		maps.DeleteFunc(u.Object, func(_ string, value any) bool { return value == nil })
	}
	for _, section := range []string{"labels", "annotations"} {
		if _, err := textMap(u, "metadata", section); err != nil {
			return nil, err
		}
	}
	if field.Has(u.Object, field.Annotation(object.PauseKey)) {
		field.Remove(u.Object, field.Annotation(object.PauseKey))
		field.Remove(u.Object, field.Annotation(object.PauseReasonKey))
		warnings = append(warnings, object.PauseKey+" is left out, as it works only on the live object")
	}
	switch kind {
	case object.Secret:
		err = foldStringData(u)
	case object.CRD:
		utils.RemoveCABundleFromCRD(u)
	case object.ClusterRole:
		if u.Object["aggregationRule"] != nil {
			delete(u.Object, "rules") // They belong to the aggregation controller.
		}
	default:
		if object.IsBuiltIn(kind.Group) {
			defaultProtocols(u.Object["spec"], kind == object.Service)
		}
	}
	if err != nil {
		return nil, err
	}
	return warnings, checkSwitches(object.MetaOf(u))
}

// stripExport removes what kubectl get prints beyond a manifest.
func stripExport(u *unstructured.Unstructured) {
	u.Object = field.Content(u.Object)
	field.Remove(u.Object, field.Named("metadata", "deletionTimestamp"))
	field.Remove(u.Object, field.Named("metadata", "deletionGracePeriodSeconds"))
	for _, key := range []string{object.LastAppliedKey, "deployment.kubernetes.io/revision", "deprecated.daemonset.template.generation"} {
		field.Remove(u.Object, field.Annotation(key))
	}
}

// dropNulls removes null fields, which an apply would own and reset. In a map of strings null is the empty string.
func dropNulls(value any, key string) {
	switch value := value.(type) {
	case map[string]any:
		for name, child := range value {
			switch {
			case child != nil:
				dropNulls(child, name)
			case slices.Contains([]string{"data", "stringData", "binaryData", "labels", "annotations"}, key):
				value[name] = ""
			default:
				delete(value, name)
			}
		}
	case []any:
		for _, child := range value {
			dropNulls(child, "")
		}
	}
}

// textMap returns a map that must hold only strings. It removes an empty one from the object.
func textMap(u *unstructured.Unstructured, names ...string) (map[string]any, error) {
	path := field.Named(names...)
	value, exists := field.Get(u.Object, path)
	entries, isMap := value.(map[string]any)
	if exists && !isMap {
		return nil, fmt.Errorf("%s must be a map", path)
	}
	if len(entries) == 0 {
		field.Remove(u.Object, path)
	}
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		if _, isText := entries[key].(string); !isText {
			return nil, fmt.Errorf("%s.%s must be a string; put its value in quotes", path, key)
		}
	}
	return entries, nil
}

// foldStringData moves stringData into data. The server does that too, but then nobody owns the keys.
func foldStringData(u *unstructured.Unstructured) error {
	for _, section := range []string{"data", "stringData"} {
		entries, _ := u.Object[section].(map[string]any)
		for key := range entries {
			if len(validation.IsConfigMapKey(key)) > 0 {
				return fmt.Errorf("a key of .%s is invalid, and not shown as it may be a value; a key has only letters, digits, -, _ and ., "+
					"so look for a missing space after a colon, or a value of several lines in an env file", section)
			}
		}
	}
	data, err := textMap(u, "data")
	if err != nil {
		return err
	}
	for key, value := range data {
		decoded, err := base64.StdEncoding.DecodeString(fmt.Sprint(value))
		if err != nil {
			return fmt.Errorf(".data.%s is not base64; encode it, or move it to stringData", key)
		}
		data[key] = base64.StdEncoding.EncodeToString(decoded)
	}
	written, err := textMap(u, "stringData")
	for key, value := range written {
		field.Set(u.Object, field.Named("data", key), base64.StdEncoding.EncodeToString([]byte(fmt.Sprint(value))))
	}
	delete(u.Object, "stringData")
	return err
}

// defaultProtocols completes the keys of ports, so that the manifest's items are recognised in the live object.
func defaultProtocols(node any, hasPorts bool) {
	fields, _ := node.(map[string]any)
	for name, child := range fields {
		items, _ := child.([]any)
		for _, item := range items {
			if port, ok := item.(map[string]any); ok && hasPorts && name == "ports" && port["protocol"] == nil {
				port["protocol"] = "TCP"
			} else if name == "containers" || name == "initContainers" {
				defaultProtocols(item, true)
			}
		}
		defaultProtocols(child, false)
	}
}

// checkSwitches refuses a misspelt value of one of trueup's keys, which would silently not protect the object.
func checkSwitches(meta object.Meta) error {
	for key, values := range map[string][]string{
		object.DriftKey:    {"correct", "report"},
		object.PruneKey:    {object.Disabled, object.Enabled},
		object.WaitKey:     {object.Disabled, object.Enabled},
		object.RecreateKey: {object.Enabled, object.Disabled},
	} {
		if value := meta.Value(key); value != "" && !slices.Contains(values, strings.ToLower(value)) {
			return fmt.Errorf("%s is %q; it must be %s", key, value, strings.Join(values, " or "))
		}
	}
	return nil
}
