# An account for previews of all that Flux deploys. It lives beside Flux, and may only make dry runs.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: flux-system
resources:
- ../preview
- rbac.yaml
