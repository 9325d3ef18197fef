apiVersion: v1
kind: Namespace
metadata:
  name: trueup
  labels:
    pod-security.kubernetes.io/enforce: restricted
