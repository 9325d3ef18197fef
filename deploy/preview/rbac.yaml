apiVersion: v1
kind: ServiceAccount
metadata:
  name: trueup-preview
---
# Kubernetes puts a token here that lasts until the Secret is deleted. Hosts cap one from kubectl create token at a day or two.
apiVersion: v1
kind: Secret
metadata:
  name: trueup-preview-token
  annotations:
    kubernetes.io/service-account.name: trueup-preview
type: kubernetes.io/service-account-token
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: trueup-preview
rules:
# RBAC cannot tell a dry run from a write; policy.yaml does. List the kinds in your source.
# A wildcard would also grant pods/exec and serviceaccounts/token.
- apiGroups: [""]
  resources: [configmaps, persistentvolumeclaims, secrets, serviceaccounts, services]
  verbs: &verbs [get, list, create, patch, delete]
- apiGroups: [apps]
  resources: [daemonsets, deployments, statefulsets]
  verbs: *verbs
- apiGroups: [batch]
  resources: [cronjobs, jobs]
  verbs: *verbs
- apiGroups: [networking.k8s.io]
  resources: [ingresses, networkpolicies]
  verbs: *verbs
- apiGroups: [autoscaling]
  resources: [horizontalpodautoscalers]
  verbs: *verbs
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: *verbs
# Even a dry run of a role or a binding needs the rights that it grants, or these two verbs.
- apiGroups: [rbac.authorization.k8s.io]
  resources: [roles, rolebindings]
  verbs: [get, list, create, patch, delete, bind, escalate]
- apiGroups: [rbac.authorization.k8s.io]
  resources: [clusterroles]
  verbs: [bind]
# In a Role this covers just the Role's own Namespace.
- apiGroups: [""]
  resources: [namespaces]
  verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: trueup-preview
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: trueup-preview
subjects:
- kind: ServiceAccount
  name: trueup-preview
