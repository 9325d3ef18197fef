# A JSON patch puts the container last, so that other patches of containers/0 still reach Flux's own.
- op: add
  path: /spec/template/spec/containers/-
  value:
    name: trueup
    image: trueup:dev
    args:
    - --flux-selector=*
    - --flux-helmrelease-selector=*
    - --events-addr=http://notification-controller.$(RUNTIME_NAMESPACE).svc.cluster.local./
    - --enable-leader-election
    - --listen-addr=:9441
    # The log has all that happens. With no report among its lines, all of it is JSON.
    - --output=none
    # These are Lens, Freelens, Headlamp, k9s, the Kubernetes Dashboard and consoles in a browser. kubectl is built in.
    # Each is a prefix, so OpenShift's oc is left out: it would match controllers too.
    - --override-manager=node-fetch
    - --override-manager=Freelens
    - --override-manager=Headlamp
    - --override-manager=k9s
    - --override-manager=dashboard
    - --override-manager=Mozilla
    env:
    - name: RUNTIME_NAMESPACE
      valueFrom:
        fieldRef:
          fieldPath: metadata.namespace
    - name: GOMEMLIMIT
      value: 400MiB
    ports:
    - name: http-trueup
      containerPort: 9441
    # There is no readiness probe, so that trueup never holds up a rollout of Flux.
    livenessProbe:
      httpGet:
        path: /healthz
        port: http-trueup
    resources:
      requests:
        cpu: 50m
        memory: 128Mi
      limits:
        cpu: "1"
        memory: 512Mi
    securityContext:
      allowPrivilegeEscalation: false
      readOnlyRootFilesystem: true
      runAsNonRoot: true
      capabilities:
        drop: [ALL]
      seccompProfile:
        type: RuntimeDefault
    volumeMounts:
    - name: trueup-tmp
      mountPath: /tmp
- op: add
  path: /spec/template/spec/volumes/-
  value:
    name: trueup-tmp
    emptyDir: {}
