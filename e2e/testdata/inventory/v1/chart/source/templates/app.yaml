apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
data: {version: '{{ .Chart.Version }}'}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: constant}
data: {a: x}
---
apiVersion: v1
kind: Secret
metadata: {name: login}
stringData: {password: '{{ randAlphaNum 16 }}'}
{{- if eq .Chart.Version "1.0.0" }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: dropped}
{{- end }}
