apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: trueup
rules:
# To narrow this, list the kinds in the source, and secrets (the inventory), events and leases.
- apiGroups: ["*"]
  resources: ["*"]
  verbs: [get, list, watch, create, update, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: trueup
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: trueup
subjects:
- kind: ServiceAccount
  name: trueup
