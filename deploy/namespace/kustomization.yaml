# The daemon with rights in its own namespace alone. Set `namespace:` in the kustomization that builds on this.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- ../base
- rbac.yaml
