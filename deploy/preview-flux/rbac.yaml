apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: trueup-preview
rules:
# RBAC cannot tell a dry run from a write; the policy in ../preview does. A wildcard in the core group would also grant
# pods/exec, nodes/proxy and serviceaccounts/token. The preview of a set that trueup deploys dry-runs its deletes too.
- apiGroups: [""]
  resources:
  - configmaps
  - endpoints
  - limitranges
  - namespaces
  - persistentvolumeclaims
  - persistentvolumes
  - pods
  - resourcequotas
  - secrets
  - serviceaccounts
  - services
  verbs: &verbs [get, list, create, patch, update, delete]
# Add the groups of your custom resources here.
- apiGroups:
  - apiextensions.k8s.io
  - apiregistration.k8s.io
  - apps
  - autoscaling
  - batch
  - coordination.k8s.io
  - discovery.k8s.io
  - flowcontrol.apiserver.k8s.io
  - helm.toolkit.fluxcd.io
  - image.toolkit.fluxcd.io
  - kustomize.toolkit.fluxcd.io
  - networking.k8s.io
  - node.k8s.io
  - notification.toolkit.fluxcd.io
  - policy
  - scheduling.k8s.io
  - source.extensions.fluxcd.io
  - source.toolkit.fluxcd.io
  - storage.k8s.io
  resources: ["*"]
  verbs: *verbs
# Even a dry run of a role or a binding needs the rights that it grants, or these two verbs.
- apiGroups: [rbac.authorization.k8s.io]
  resources: ["*"]
  verbs: [get, list, create, patch, update, delete, bind, escalate]
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
  verbs: *verbs
# No policy applies to policies, so the account could remove its own. A change of one is shown as not verified.
- apiGroups: [admissionregistration.k8s.io]
  resources: ["*"]
  verbs: [get, list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: trueup-preview
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: trueup-preview
subjects:
- kind: ServiceAccount
  name: trueup-preview
