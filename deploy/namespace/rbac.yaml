apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: trueup
rules:
# To narrow this, list the kinds in the source, secrets (the inventory), events, leases, and pods (the cause of a failure).
# To write a Role or a RoleBinding takes the rights that it grants, or the verbs escalate and bind.
- apiGroups: ["*"]
  resources: ["*"]
  verbs: ["*"]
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
