# Adds SOPS's own key service to trueup's Pod. List this folder under `components:`, after deploy/flux-sidecar if you use that,
# and set the image `sops` to SOPS's own or your copy of it. docs/reference/sources.md says how to give it keys.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
- path: service.yaml
  target:
    kind: Deployment
    name: trueup|kustomize-controller
- path: client.yaml
  target:
    kind: Deployment
    name: trueup
- path: client-beside-flux.yaml
  target:
    kind: Deployment
    name: kustomize-controller
