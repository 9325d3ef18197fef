apiVersion: v1
kind: Secret
metadata: {name: kept}
data:
  token: {{ dig "data" "token" (randAlphaNum 20 | b64enc) (lookup "v1" "Secret" .Release.Namespace "kept") | quote }}
