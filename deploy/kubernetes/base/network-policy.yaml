# Only hpdask's Pods in this namespace may connect to hpdask's Pods.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: hpdask
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: hpdask}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: hpdask}
