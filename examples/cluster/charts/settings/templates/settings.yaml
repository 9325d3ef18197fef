apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
data:
  environment: {{ .Values.environment | quote }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ .Release.Name }}
stringData:
  sessionKey: {{ randAlphaNum 32 | quote }}
