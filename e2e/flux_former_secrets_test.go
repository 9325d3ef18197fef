package e2e

import "testing"

func TestPreviewHidesASecretThatTheMergeTakesOut(t *testing.T) {
	const (
		password = "hunter2-very-secret"
		fromVars = "postBuild: {substituteFrom: [{kind: Secret, name: vars}]},"
		login    = `{{ (urlParse .Values.dsn).userinfo }}`
	)
	first := kustomization("first", "path: ./first, "+fromVars)
	user := configMap("a", "a: '${DSN}'")
	withDSN := func(values string) string {
		return shopWith("valuesFrom: [{kind: Secret, name: dsn}], values: {"+values+"},", "", "")
	}
	t.Parallel()
	for route, pr := range map[string]pullRequest{
		"values in a ConfigMap": {
			base: releaseTree(shopWith("valuesFrom: [{kind: ConfigMap, name: values}],", "", ""), inGit("1.0.0"),
				files{"cluster/web.yaml": webAt(fromVars), "web/v.yaml": configMap("values", "values.yaml: 'size: ${PW}'")}),
			change: files{"web/v.yaml": configMap("values", "values.yaml: 'colour: blue'")},
		},
		"variables in a ConfigMap": {
			base: files{
				"cluster/first.yaml": first, "first/s.yaml": configMap("settings", "DSN: 'db://${PW}'"),
				"cluster/web.yaml": webAt(fromSettings + " dependsOn: [{name: first}],"), "web/a.yaml": user,
			},
			change: files{"first/s.yaml": configMap("settings", "DSN: 'db://local'")},
		},
		"variables in a spec": {
			base:   files{"cluster/first.yaml": first, "first/web.yaml": webAt("postBuild: {substitute: {DSN: '${PW}'}},"), "web/a.yaml": user},
			change: files{"first/web.yaml": webAt("postBuild: {substitute: {DSN: local}},")},
		},
		"a part that a chart took": {
			base:   releaseTree(withDSN("auth: true"), inGit("1.0.0", configMap("conf", `login: '{{ if .Values.auth }}`+login+`{{ else }}none{{ end }}'`))),
			change: files{releaseFile: withDSN("auth: false")},
		},
		"a part that the former chart took": {
			base:   releaseTree(withDSN(""), inGit("1.0.0", configMap("conf", `a: old, login: '`+login+`'`))),
			change: inGit("2.0.0", configMap("conf", "a: new, login: none")), says: []string{`"live":"old"`},
		},
	} {
		t.Run(route, func(t *testing.T) {
			f := newMergeWorld(t)
			f.create("test", secret("vars", "PW: "+password))
			f.create("test", secret("dsn", "values.yaml: 'dsn: postgres://admin:"+password+"@db/x'"))
			_, preview := f.deployAndPreview(pr)
			preview.exits(1).says(append(pr.says, `"live":"***"`)...).neverSays(password)
		})
	}
}
