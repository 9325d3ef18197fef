package rollout

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/trueup-gitops/trueup/internal/object"
)

// link reads what each object depends on, and refuses an order that cannot be kept.
func (o *Order) link(catalog object.Catalog) error {
	o.Needs = map[object.ID][]object.ID{}
	var faults []error
	for _, m := range catalog.Manifests {
		if err := o.readNeeds(catalog, m); err != nil {
			faults = append(faults, fmt.Errorf("%s: %s: %w", m.Origin, m.ID, err))
		}
	}
	if err := errors.Join(faults...); err != nil {
		return err
	}
	// What lives in a Namespace or CRD that waits must wait too.
	for _, m := range catalog.Manifests {
		for _, home := range homesOf(catalog, m) {
			if len(o.Needs[home]) > 0 {
				o.Needs[m.ID] = append(o.Needs[m.ID], home)
			}
		}
	}
	o.depth = map[object.ID]int{}
	for _, m := range catalog.Manifests {
		if cycle := o.measure(m.ID, nil); cycle != nil {
			return fmt.Errorf("%s: %s forms a cycle: %s; remove one of its links", catalog.ByID[cycle[0]].Origin, object.DependsOnKey, joined(cycle, " -> "))
		}
	}
	return nil
}

func (o *Order) readNeeds(catalog object.Catalog, m *object.Manifest) error {
	own, placed := o.first[m.ID]
	if !placed {
		return nil
	}
	for reference := range strings.SplitSeq(m.Annotations[object.DependsOnKey], ",") {
		if reference = strings.TrimSpace(reference); reference == "" {
			continue
		}
		need, err := parseReference(reference)
		if err != nil {
			return err
		}
		if o.first[need] > own {
			return fmt.Errorf("it depends on %s, which is in a later wave, so that the two form a cycle; change a wave, or %s", need, object.DependsOnKey)
		}
		if catalog.ByID[need] != nil && catalog.ByID[need].IdleHook() != "" {
			return fmt.Errorf("it depends on %s, a hook that never runs; take that out of %s", need, object.DependsOnKey)
		}
		o.Needs[m.ID] = append(o.Needs[m.ID], need)
		o.awaited[need] = true
	}
	return nil
}

// parseReference reads the form of kpt and cli-utils. Their parser is not in fluxcd/cli-utils.
func parseReference(reference string) (object.ID, error) {
	var id object.ID
	switch parts := strings.Split(reference, "/"); {
	case len(parts) == 3:
		id = object.ID{Group: parts[0], Kind: parts[1], Name: parts[2]}
	case len(parts) == 5 && parts[1] == "namespaces" && parts[2] != "":
		id = object.ID{Group: parts[0], Namespace: parts[2], Kind: parts[3], Name: parts[4]}
	}
	if id.Kind == "" || id.Name == "" {
		return id, fmt.Errorf("%s has %q; write group/namespaces/NAMESPACE/Kind/name or group/Kind/name, with an empty group for the core kinds",
			object.DependsOnKey, reference)
	}
	return id, nil
}

// visiting is the depth of an object whose own dependencies are being measured.
const visiting = -1

// measure works out the depth of an object that path has led to. It returns a cycle, if it meets one.
func (o *Order) measure(id object.ID, path []object.ID) (cycle []object.ID) {
	depth, met := o.depth[id]
	switch {
	case depth == visiting:
		return append(path[slices.Index(path, id):], id)
	case met || len(o.Needs[id]) == 0:
		return nil
	}
	o.depth[id] = visiting
	path = append(path, id)
	for _, need := range o.Needs[id] {
		if cycle := o.measure(need, path); cycle != nil {
			return cycle
		}
		depth = max(depth, o.depth[need]+1)
	}
	o.depth[id] = depth
	return nil
}

func joined(ids []object.ID, separator string) string {
	names := make([]string, len(ids))
	for i, id := range ids {
		names[i] = id.String()
	}
	return strings.Join(names, separator)
}
