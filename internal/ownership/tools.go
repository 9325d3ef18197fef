package ownership

import (
	"slices"
	"strings"
)

// A client that names no manager gets the first word of its User-Agent. So Lens is node-fetch, and a console that
// calls the API from a browser is Mozilla.
var (
	toolPrefixes = []string{"kubectl", "Headlamp", "Freelens"}
	tools        = []string{"node-fetch", "k9s", "dashboard", "dashboard-api", "Mozilla", "oc", "argocd-server", "curl"}
)

// IsTool reports whether a manager is a tool in a person's hands. more are the prefixes of further ones.
func IsTool(manager string, more []string) bool {
	return slices.Contains(tools, strings.TrimSuffix(manager, ".exe")) ||
		slices.ContainsFunc(slices.Concat(toolPrefixes, more), func(prefix string) bool { return strings.HasPrefix(manager, prefix) })
}
