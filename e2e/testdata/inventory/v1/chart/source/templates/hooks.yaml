{{- range $name, $event := dict "backup" "pre-upgrade" "migrate" "pre-upgrade" "notify" "post-upgrade" }}
---
apiVersion: batch/v1
kind: Job
metadata: {name: {{ $name }}, annotations: {helm.sh/hook: {{ $event }}}}
spec: {template: {spec: {restartPolicy: Never, containers: [{name: app, image: shop}]}}}
{{- end }}
