# The daemon in the namespace trueup, as cluster-admin.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: trueup
resources:
- ../base
- namespace.yaml
- rbac.yaml
