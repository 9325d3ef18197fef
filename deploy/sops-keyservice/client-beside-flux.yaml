# deploy/flux-sidecar has put trueup after Flux's own container, which gets no socket.
- op: test
  path: /spec/template/spec/containers/1/name
  value: trueup
- op: add
  path: /spec/template/spec/containers/1/env/-
  value:
    name: TRUEUP_SOPS_KEYSERVICE
    value: unix:///run/sops/keyservice.sock
- op: add
  path: /spec/template/spec/containers/1/volumeMounts/-
  value:
    name: sops-socket
    mountPath: /run/sops
