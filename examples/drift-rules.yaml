apiVersion: trueup.gitops/v1
kind: DriftRules
ignore:
  - match: {kind: Deployment}
    paths: [.spec.replicas]
  - managers: [vpa-updater]
rules:
  - match: {kind: NetworkPolicy, manager: "kubectl*"}
    action: correct
    after: 30m
  - match: {namespace: "dev-*"}
    action: report
