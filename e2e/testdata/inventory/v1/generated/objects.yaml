# The objects that 0f07013 made of source/, without what the server added. No value here protects anything.
apiVersion: v1
data:
  key: SUtPNlBaa2xVZlFqYzNEdzBjZms=
kind: Secret
metadata:
  labels:
    trueup.gitops/name: app
    trueup.gitops/namespace: stored-generated
  name: first
---
apiVersion: v1
data:
  password: cVlERmtlTUNXdUFYVXZCQ1FlUkg=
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
  token: T1I4QzVmZUl0ZW53RXB0SW1Ydk4=
kind: Secret
metadata:
  labels:
    trueup.gitops/name: app
    trueup.gitops/namespace: stored-generated
  name: kept
---
apiVersion: v1
data:
  auth: YXBwOiQyYSQxMCRwUWxMSjJnRi5PNWZGNVVJWjVmNXFlSW1HUExkU3lESGVnZTh0NnVFQnFpTndvQkJsRVZMVw==
  hashed: OTE0ZTU1N2NjZjA4NjU0NDMzNDhlNDRiYTBlMzA5NzhjOTEzZWU5YmJiYjY5NWI2MWRmM2VkNTliNDgzOGRkYw==
  password: eWp5cnJwSGIxajY5ZFl1a2pVeGc=
  url: cG9zdGdyZXM6Ly9hcHA6eWp5cnJwSGIxajY5ZFl1a2pVeGdAb25lL2Ri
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
  crt: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0tCk1JSUJtVENDQVVDZ0F3SUJBZ0lSQUwvWHlHR3hQS2FXeXF3Q2o2bGNvbFV3Q2dZSUtvWkl6ajBFQXdJd0VqRVEKTUE0R0ExVUVBeE1IYzJodmNDMWpZVEFnRncweU5qRXlNamt4TVRJeU5UTmFHQTh5TVRJMk1USXdOVEV4TWpJMQpNMW93RHpFTk1Bc0dBMVVFQXhNRWMyaHZjREJaTUJNR0J5cUdTTTQ5QWdFR0NDcUdTTTQ5QXdFSEEwSUFCTDVMClZBRzY4ZWcxN0pwa3cxRjdGWUhKRXpvb3g2ZFdPbW9mZWpPQ0thb3VtTVVIcTdJNmFiZlZPUHVvVG9lazBKQUQKWHdDcUZyK2JsN29ya2xiWk1RT2plREIyTUE0R0ExVWREd0VCL3dRRUF3SUZvREFkQmdOVkhTVUVGakFVQmdncgpCZ0VGQlFjREFRWUlLd1lCQlFVSEF3SXdEQVlEVlIwVEFRSC9CQUl3QURBZkJnTlZIU01FR0RBV2dCU3FLZ3I4Ck5rdGh3TU15SThCRVcwek9mUE5EY2pBV0JnTlZIUkVFRHpBTmdndHZibVV1WlhoaGJYQnNaVEFLQmdncWhrak8KUFFRREFnTkhBREJFQWlBRXA3NWk3dGtVRkw0LzBHcGk4SXZaQWtURnRFVmM4bzFSYSs5K3F3ODE5UUlnQWZ0RApzWlkzcEt0Q1ZtK1hVNGkzdkNTN0MwMndrZG52MDJWZkVlQ1JXVUk9Ci0tLS0tRU5EIENFUlRJRklDQVRFLS0tLS0K
  key: LS0tLS1CRUdJTiBFQyBQUklWQVRFIEtFWS0tLS0tCk1IY0NBUUVFSUJDbjhhNmZJT05OOTU3WmpUQzc4OEU2Z1VFeWNwV2VtRDNUR3BDS3lGVlRvQW9HQ0NxR1NNNDkKQXdFSG9VUURRZ0FFdmt0VUFicng2RFhzbW1URFVYc1ZnY2tUT2lqSHAxWTZhaDk2TTRJcHFpNll4UWVyc2pwcAp0OVU0KzZoT2g2VFFrQU5mQUtvV3Y1dVh1aXVTVnRreEF3PT0KLS0tLS1FTkQgRUMgUFJJVkFURSBLRVktLS0tLQo=
kind: Secret
metadata:
  labels:
    trueup.gitops/name: app
    trueup.gitops/namespace: stored-generated
  name: tls
---
apiVersion: v1
data:
  text: |
    Welcome.
kind: ConfigMap
metadata:
  labels:
    trueup.gitops/name: app
    trueup.gitops/namespace: stored-generated
  name: motd
---
apiVersion: v1
data:
  app.ini: |
    # Written on 2026-12-29 11:22:53
    host = one
    cluster = 1e0b6f65-5203-4423-9636-e0b7af989855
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
  bundle: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0tCk1JSUJoVENDQVN1Z0F3SUJBZ0lRQmJpQzZuVjFZVWdOTjRtSjFJd2NOakFLQmdncWhrak9QUVFEQWpBU01SQXcKRGdZRFZRUURFd2R6YUc5d0xXTmhNQ0FYRFRJMk1USXlPVEV4TWpJMU0xb1lEekl4TWpZeE1qQTFNVEV5TWpVegpXakFTTVJBd0RnWURWUVFERXdkemFHOXdMV05oTUZrd0V3WUhLb1pJemowQ0FRWUlLb1pJemowREFRY0RRZ0FFCkMwWlpoN2xIaWtya2VkK0lzTFo2dEU4ZzY0SU5xQm1iTTdYc211MXZJTUhZRFFYN0xCR09PNVIxRHJRNytyeGIKUm1rNG5NT3c5ckNTMkJGbGlYVUhPcU5oTUY4d0RnWURWUjBQQVFIL0JBUURBZ0trTUIwR0ExVWRKUVFXTUJRRwpDQ3NHQVFVRkJ3TUJCZ2dyQmdFRkJRY0RBakFQQmdOVkhSTUJBZjhFQlRBREFRSC9NQjBHQTFVZERnUVdCQlNxCktncjhOa3Rod01NeUk4QkVXMHpPZlBORGNqQUtCZ2dxaGtqT1BRUURBZ05JQURCRkFpQTRSVS9WS3VNOEJ6UmQKbnhWWk9DV05oVzJLZm1OK1VVejVwMnJvNnpNTUNRSWhBTXQxVVJKSG5tVlBTeXllK2VTL1RlTXZ4RkZXM0xSNgpLMGhydmlmTGhieEQKLS0tLS1FTkQgQ0VSVElGSUNBVEUtLS0tLQo=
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
    kept: 07cf0d74e070b9b915c3f476caf11e5b1d6e4355c1ea66623149eba6cc204da7
    rollme: KCTCy
    sum: 44a2ac479e73b5d6f282d715b8b7c4ab665399e7f69a88e1c0e1895cf8c3f635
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
