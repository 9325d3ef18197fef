- op: add
  path: /spec/template/spec/containers/-
  value:
    name: sops
    image: sops:v3.13.2
    # A socket that an earlier container has left would keep it from starting. The umask lets the Pod's fsGroup connect.
    command: [sh, -c, rm -f /run/sops/keyservice.sock && umask 007 && exec sops keyservice --network unix --address /run/sops/keyservice.sock]
    env:
    - name: HOME
      value: /home/sops
    - name: SOPS_DISABLE_VERSION_CHECK
      value: "true"
    resources:
      requests:
        cpu: 10m
        memory: 32Mi
      limits:
        memory: 256Mi
    securityContext:
      allowPrivilegeEscalation: false
      readOnlyRootFilesystem: true
      runAsNonRoot: true
      runAsUser: 65532
      capabilities:
        drop: [ALL]
      seccompProfile:
        type: RuntimeDefault
    volumeMounts:
    - name: sops-socket
      mountPath: /run/sops
    - name: sops-home
      mountPath: /home/sops
- op: add
  path: /spec/template/spec/volumes/-
  value:
    name: sops-socket
    emptyDir: {}
- op: add
  path: /spec/template/spec/volumes/-
  value:
    name: sops-home
    emptyDir:
      medium: Memory
