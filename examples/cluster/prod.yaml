# All that runs in prod: trueup --source . --sets prod.yaml --name prod
apiVersion: trueup.gitops/v1
kind: Sets
defaults:
  prune: true
  create-namespace: true
sets:
- name: settings
  path: charts/settings
  values: [values/prod.yaml]
  namespace: platform-prod
- path: apps/*/prod
  namespace: "{name}-prod"
  depends-on: [settings]
