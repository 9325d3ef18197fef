# This is where a Git host's webhook, Prometheus and /report reach the daemon.
apiVersion: v1
kind: Service
metadata:
  name: trueup
spec:
  ports:
  - name: http
    port: 8080
    targetPort: http
