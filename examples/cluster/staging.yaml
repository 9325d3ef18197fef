# All that runs in staging: trueup --source . --sets staging.yaml --name staging
apiVersion: trueup.gitops/v1
kind: Sets
defaults:
  prune: true
  create-namespace: true
sets:
- name: settings
  path: charts/settings
  values: [values/staging.yaml]
  namespace: platform-staging
- path: apps/*/staging
  namespace: "{name}-staging"
  depends-on: [settings]
