# The empty Pod specs and the number of workers are filled in by kustomization.yaml.
apiVersion: kubernetes.dask.org/v1
kind: DaskJob
metadata:
  name: hpdask  # the operator then names the Service hpdask-scheduler, which the Pods connect to
  labels: {app.kubernetes.io/name: hpdask}  # propagated to every Pod, for the NetworkPolicy
spec:
  job:
    spec: {}
  cluster:
    spec:
      worker:
        replicas: 1
        spec: {}
      scheduler:
        spec: {}
        service:
          type: ClusterIP
          selector: {dask.org/cluster-name: hpdask, dask.org/component: scheduler}
          ports:
            - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
            - {name: http-dashboard, port: 8787, targetPort: http-dashboard, protocol: TCP}
