package e2e

import (
	"strings"
	"testing"
)

func TestChartThatAsksAboutAnUnavailableAPIFails(t *testing.T) {
	t.Parallel()
	w := worldOn(t, ownPlane(t))
	const api = "APIService/v1.down.example.com"
	mention := configMap("c", `group: down.example.com/v1, apps: '{{ .Capabilities.APIVersions.Has "apps/v1" }}', `+
		`listed: '{{ has "apps/v1" .Capabilities.APIVersions }}', major: '{{ .Capabilities.KubeVersion.Major }}'`)
	w.template(mention, claim("data", ""))
	w.once().exits(0)
	w.keeps("PersistentVolumeClaim/data")
	w.create("test", manifest("APIService", "v1.down.example.com", `spec: {group: down.example.com, version: v1, groupPriorityMinimum: 1,
	  versionPriority: 1, insecureSkipTLSVerify: true, service: {name: none, namespace: $NS}}`))
	w.await(api, "status conditions 0 status", "False")
	w.template(mention, claim("data", ""), "{apiVersion: down.example.com/v1, kind: Thing, metadata: {name: x}}")
	eventually(t, "the API is known to be down", func() bool {
		return strings.Contains(w.once("--dry-run").output(), "down.example.com is unavailable")
	})

	for _, question := range []string{
		`.Capabilities.APIVersions.Has "down.example.com/v1"`,
		`tpl "{{ if .Capabilities.APIVersions.Has (print \"down.example.com/v1\" \"/Thing\") }}yes{{ end }}" .`,
	} {
		w.template(mention, "{{ if "+question+" }}\n"+claim("data", "")+"\n{{ end }}")
		w.refuses(nil, "cannot be fetched", "the API group down.example.com is unavailable")
	}
	w.expect("PersistentVolumeClaim/data", "metadata deletionTimestamp", w.value("ConfigMap/c", "metadata deletionTimestamp"))

	w.template(mention, claim("data", ""), configMap("more", ""))
	w.once().exits(0)
	w.expect("ConfigMap/c", "data apps", "true")
}
