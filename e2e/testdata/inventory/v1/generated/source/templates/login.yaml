{{- $password := randAlphaNum 20 }}
apiVersion: v1
kind: Secret
metadata: {name: login}
stringData:
  user: {{ .Values.user }}
  password: {{ $password | quote }}
  url: postgres://app:{{ $password }}@{{ .Values.host }}/db
  auth: {{ htpasswd "app" $password | quote }}
  hashed: {{ randAlphaNum 16 | sha256sum | quote }}
