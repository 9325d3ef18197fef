# The objects that 0f07013 made of source/, without what the server added. No value here protects anything.
apiVersion: v1
data:
  key: SFdUQzNWamc4SVhlTEZCVUFYTTc=
kind: Secret
metadata:
  labels:
    trueup.gitops/name: app
    trueup.gitops/namespace: stored-generated
  name: first
---
apiVersion: v1
data:
  password: alBhT2VRb2tmTENzVGhTNFhTbVk=
kind: Secret
metadata:
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
  labels:
    trueup.gitops/name: app
    trueup.gitops/namespace: stored-generated
  name: hook-login
---
apiVersion: v1
data:
  token: Q2dMN0o5MExoSU1FQ0RzeUM3MWU=
kind: Secret
metadata:
  labels:
    trueup.gitops/name: app
    trueup.gitops/namespace: stored-generated
  name: kept
---
apiVersion: v1
data:
  auth: YXBwOiQyYSQxMCRqUXk1SmVJQW51My5QNnczei9sREdPVW9RQ0hOQW0uWjFhM1JWZi9VQzdMYldsVC5UWkdUcQ==
  hashed: ZmFmNTk1ODM5MGExOGYxNmI4YzQyM2YwYzU0NWE2Yzg4OGIyMDlmOTkyZGNmMWQzYWQ5ZjFhZDk3NmM3N2FjMw==
  password: enlmc3BtbkYxUlNkc0JCYXlMcm8=
  url: cG9zdGdyZXM6Ly9hcHA6enlmc3BtbkYxUlNkc0JCYXlMcm9Ab25lL2Ri
  user: YW5u
kind: Secret
metadata:
  labels:
    trueup.gitops/name: app
    trueup.gitops/namespace: stored-generated
  name: login
---
apiVersion: v1
data:
  crt: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0tCk1JSUJtakNDQVQrZ0F3SUJBZ0lRS3lTdk1NU1lDNmxNRFNBdTRBZEV4REFLQmdncWhrak9QUVFEQWpBU01SQXcKRGdZRFZRUURFd2R6YUc5d0xXTmhNQ0FYRFRJMk1USXlPVEV4TURBeU4xb1lEekl4TWpZeE1qQTFNVEV3TURJMwpXakFQTVEwd0N3WURWUVFERXdSemFHOXdNRmt3RXdZSEtvWkl6ajBDQVFZSUtvWkl6ajBEQVFjRFFnQUVLS2RQCm5yYXY1eWU2cEJqdXh5bnJKRXo0eFdFNHZVbXZtcmhlYWpUKzJNQWoxZE9Gbk5hWWdFNDhDaElxVXpjd0tSWEUKVTRGTHZnUVV5Z2xpSmtidjlhTjRNSFl3RGdZRFZSMFBBUUgvQkFRREFnV2dNQjBHQTFVZEpRUVdNQlFHQ0NzRwpBUVVGQndNQkJnZ3JCZ0VGQlFjREFqQU1CZ05WSFJNQkFmOEVBakFBTUI4R0ExVWRJd1FZTUJhQUZMdjVSa2doCkFVWEtjZ3ZJZXNJakJKbGQ0RitYTUJZR0ExVWRFUVFQTUEyQ0MyOXVaUzVsZUdGdGNHeGxNQW9HQ0NxR1NNNDkKQkFNQ0Ewa0FNRVlDSVFDdVhJZ2NndWc3Q1E1cktlOFlCY1ljanJDeXZ6Z05IVGZVRHVZYmFxRG9KZ0loQVBQdgp5Z09BeHFRRzFFbVljbTdRZWRGVU9KMTQzUFhtOTB0R2dabkhCSzM4Ci0tLS0tRU5EIENFUlRJRklDQVRFLS0tLS0K
  key: LS0tLS1CRUdJTiBFQyBQUklWQVRFIEtFWS0tLS0tCk1IY0NBUUVFSUdQcDF2L25hZjJ0OGtjZFpzVzlEck9ZQVFUSjdzMXR2Skt4d1NteFlkVW1vQW9HQ0NxR1NNNDkKQXdFSG9VUURRZ0FFS0tkUG5yYXY1eWU2cEJqdXh5bnJKRXo0eFdFNHZVbXZtcmhlYWpUKzJNQWoxZE9Gbk5hWQpnRTQ4Q2hJcVV6Y3dLUlhFVTRGTHZnUVV5Z2xpSmtidjlRPT0KLS0tLS1FTkQgRUMgUFJJVkFURSBLRVktLS0tLQo=
kind: Secret
metadata:
  labels:
    trueup.gitops/name: app
    trueup.gitops/namespace: stored-generated
  name: tls
---
apiVersion: v1
data:
  app.ini: |
    # Written on 2026-12-29 11:00:27
    host = one
    cluster = a617f514-388c-4eb3-9b0f-88617161b56e
  release: 1 true
kind: ConfigMap
metadata:
  labels:
    trueup.gitops/name: app
    trueup.gitops/namespace: stored-generated
  name: settings
---
apiVersion: v1
data:
  bundle: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0tCk1JSUJoVENDQVN1Z0F3SUJBZ0lRSGZBRTcvdUlZWDJQTGNrclErcFo3akFLQmdncWhrak9QUVFEQWpBU01SQXcKRGdZRFZRUURFd2R6YUc5d0xXTmhNQ0FYRFRJMk1USXlPVEV4TURBeU4xb1lEekl4TWpZeE1qQTFNVEV3TURJMwpXakFTTVJBd0RnWURWUVFERXdkemFHOXdMV05oTUZrd0V3WUhLb1pJemowQ0FRWUlLb1pJemowREFRY0RRZ0FFCmZBOG8vSEZqN2pSd2xsdzYvUjR0SzRjTi9GdXdZZ3ppZjRtYTFBVEd4VWFnSysyZ3FiQlcyV3F1VStkenJZTlcKMXBzZk1VYUZTQXBBandvRk80NFYzS05oTUY4d0RnWURWUjBQQVFIL0JBUURBZ0trTUIwR0ExVWRKUVFXTUJRRwpDQ3NHQVFVRkJ3TUJCZ2dyQmdFRkJRY0RBakFQQmdOVkhSTUJBZjhFQlRBREFRSC9NQjBHQTFVZERnUVdCQlM3CitVWklJUUZGeW5JTHlIckNJd1NaWGVCZmx6QUtCZ2dxaGtqT1BRUURBZ05JQURCRkFpQmZPQ0NMVi96anU3MXYKWmRpc3ZHVVRlWklIKzBvNDZHVURZdVppenpoZEVBSWhBS2RIUVg0ZE5XNitMUkFWOXFVNHBhcm1zK0krdjY5aAp0MDFTS2VRQ3NTOUkKLS0tLS1FTkQgQ0VSVElGSUNBVEUtLS0tLQo=
kind: ConfigMap
metadata:
  labels:
    trueup.gitops/name: app
    trueup.gitops/namespace: stored-generated
  name: trust
---
apiVersion: apps/v1
kind: Deployment
metadata:
  annotations:
    kept: 9e27f4ea4a3b28b9f61e3659469d117055c54e0c8fd2a6519fe236e6925c0684
    rollme: bVOdx
    sum: 04ac4b96347050df8b22867e7d8751de9901c807f3b859b1b78b9c780cdb7523
  labels:
    trueup.gitops/name: app
    trueup.gitops/namespace: stored-generated
  name: web
spec:
  selector:
    matchLabels:
      app: web
  template:
    metadata:
      labels:
        app: web
    spec:
      containers:
      - image: shop:1
        name: app
---
apiVersion: batch/v1
kind: Job
metadata:
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
  labels:
    trueup.gitops/name: app
    trueup.gitops/namespace: stored-generated
  name: migrate-02df1
spec:
  template:
    spec:
      containers:
      - image: migrate
        name: app
      restartPolicy: Never
---
apiVersion: batch/v1
kind: Job
metadata:
  labels:
    trueup.gitops/name: app
    trueup.gitops/namespace: stored-generated
  name: seed-05d63
spec:
  template:
    spec:
      containers:
      - image: seed
        name: app
      restartPolicy: Never
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  labels:
    trueup.gitops/name: app
    trueup.gitops/namespace: stored-generated
  name: data
spec:
  accessModes:
  - ReadWriteOnce
  resources:
    requests:
      storage: 1Gi
