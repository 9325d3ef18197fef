package ownership

import (
	"slices"
	"strings"

	"github.com/trueup-gitops/trueup/internal/object"
)

// Stamp is the name that the admission policy has put on an object, and the manager that this person wrote with.
type Stamp struct{ User, Manager string }

// Stamp returns the zero value if it cannot be told which write the name is about. The policy does not see a
// subresource, so the name outlasts a scale by somebody else.
func (owners Owners) Stamp(annotations map[string]string) Stamp {
	user := annotations[object.EditedByKey]
	// The name also outlasts trueup's putting a pause back.
	writers := owners.Where(func(o Owner) bool { return o.Subresource != "status" && o.Manager != object.PauseManager })
	if user == "" || len(writers) == 0 {
		return Stamp{}
	}
	// Times have whole seconds. A deployer's write in the same second came first, or it would have removed the name.
	last := writers.Latest().Time
	latest := writers.Where(func(o Owner) bool { return o.Time.Equal(last) })
	if updates := latest.Where(func(o Owner) bool { return o.Operation == opUpdate && !slices.Contains(deployers, o.Manager) }); len(updates) > 0 {
		latest = updates
	}
	if len(latest) > 1 || latest[0].Subresource != "" {
		return Stamp{}
	}
	if slices.Contains(strings.Split(annotations[object.EditedAfterKey], ","), latest[0].Manager) {
		return Stamp{} // Some of its fields may be the other person's.
	}
	return Stamp{User: user, Manager: latest[0].Manager}
}

// deployers are those that may write by Update.
var deployers = []string{"helm", "helm-controller", "argocd-controller"}

// UserOf returns the person who made an entry's last write, or "".
func (s Stamp) UserOf(o Owner) string {
	if o.Manager != s.Manager || o.Subresource != "" {
		return ""
	}
	return s.User
}
