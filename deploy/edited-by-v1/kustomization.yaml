# The policy of ../edited-by for Kubernetes 1.36 and later, where the API is stable and its beta version is off.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- ../edited-by
patches:
- target:
    group: admissionregistration.k8s.io
  patch: |
    - op: replace
      path: /apiVersion
      value: admissionregistration.k8s.io/v1
