{{- $key := genPrivateKey "ecdsa" }}
{{- $ca := genCAWithKey "shop-ca" 36500 (genPrivateKey "ecdsa") }}
{{- $cert := genSignedCertWithKey "shop" nil (list "one.example") 36500 $ca $key }}
apiVersion: v1
kind: Secret
metadata: {name: tls}
data:
  crt: {{ $cert.Cert | b64enc }}
  key: {{ $cert.Key | b64enc }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: trust}
data:
  bundle: {{ $ca.Cert | b64enc }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
data:
  release: {{ .Release.Revision }} {{ .Release.IsInstall }}
  app.ini: |
    # Written on {{ now | date "2006-01-02 15:04:05" }}
    host = {{ .Values.host }}
    cluster = {{ uuidv4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  annotations:
    sum: {{ include (print .Template.BasePath "/login.yaml") . | sha256sum | quote }}
    kept: {{ include (print .Template.BasePath "/kept.yaml") . | sha256sum | quote }}
    rollme: {{ randAlphaNum 5 | quote }}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers:
      - {name: app, image: '{{ .Values.image }}'}
---
apiVersion: batch/v1
kind: Job
metadata: {name: seed-{{ randAlpha 6 | lower }}}
spec: {template: {spec: {restartPolicy: Never, containers: [{name: app, image: seed}]}}}
---
apiVersion: v1
kind: Secret
metadata:
  name: hook-login
  annotations: {helm.sh/hook: 'pre-install,pre-upgrade'}
stringData: {password: '{{ randAlphaNum 20 }}'}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: migrate-{{ randAlpha 6 | lower }}
  annotations: {helm.sh/hook: 'pre-install,pre-upgrade'}
spec: {template: {spec: {restartPolicy: Never, containers: [{name: app, image: migrate}]}}}
{{- if .Release.IsInstall }}
---
apiVersion: v1
kind: Secret
metadata: {name: first}
stringData: {key: '{{ randAlphaNum 20 }}'}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
{{- end }}
