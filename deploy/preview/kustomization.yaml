# An account for previews in one namespace. Set `namespace:` here, or in a kustomization that builds on this.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- rbac.yaml
- policy.yaml
