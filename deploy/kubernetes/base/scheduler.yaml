apiVersion: apps/v1
kind: Deployment
metadata:
  name: hpdask-scheduler
spec:
  replicas: 1
  strategy: {type: Recreate}  # two schedulers behind one Service would split the workers
  selector:
    matchLabels: {app.kubernetes.io/component: scheduler}
  template:
    metadata:
      labels: {app.kubernetes.io/component: scheduler}
    spec:
      containers:
        - name: main
          image: from-settings
          command: [dask, scheduler]
          args:
            - --protocol=tls
            - --host=$(POD_IP)
            - --port=8786
            - --no-dashboard
            - --dashboard-address=$(POD_IP):8787
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
          ports:
            - {name: tcp-comm, containerPort: 8786, protocol: TCP}
            - {name: http-dashboard, containerPort: 8787, protocol: TCP}
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {cpu: "1", memory: 1Gi}
          # High failure thresholds, since a scheduler does not respond while it loads a large graph.
          readinessProbe:
            httpGet: {path: /health, port: http-dashboard}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 12
          livenessProbe:
            httpGet: {path: /health, port: http-dashboard}
            periodSeconds: 30
            timeoutSeconds: 10
            failureThreshold: 10
---
apiVersion: v1
kind: Service
metadata:
  name: hpdask-scheduler
spec:
  type: ClusterIP
  selector: {app.kubernetes.io/component: scheduler}
  ports:
    - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
