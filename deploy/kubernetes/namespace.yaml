# In no overlay, since `kubectl delete -k` would then also delete the volume and the Secrets.
apiVersion: v1
kind: Namespace
metadata:
  name: hpdask
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
