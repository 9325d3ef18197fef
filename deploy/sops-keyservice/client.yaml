# Only trueup's own container gets the socket.
- op: test
  path: /spec/template/spec/containers/0/name
  value: trueup
- op: add
  path: /spec/template/spec/containers/0/env/-
  value:
    name: TRUEUP_SOPS_KEYSERVICE
    value: unix:///run/sops/keyservice.sock
- op: add
  path: /spec/template/spec/containers/0/volumeMounts/-
  value:
    name: sops-socket
    mountPath: /run/sops
