# The daemon, without any rights. Build on ../cluster or ../namespace, which add them.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- deployment.yaml
- service.yaml
- serviceaccount.yaml
labels:
- pairs:
    app.kubernetes.io/name: trueup
  includeSelectors: true
configMapGenerator:
# Each flag can be set here as TRUEUP_<FLAG_NAME>. Merge TRUEUP_SOURCE into it.
- name: trueup
  literals:
  - TRUEUP_LISTEN_ADDR=:8080
  - TRUEUP_ENABLE_LEADER_ELECTION=true
  - TRUEUP_CACHE_DIR=/tmp/cache
