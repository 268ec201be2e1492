apiVersion: apps/v1
kind: Deployment
metadata:
  name: hpdask-worker
spec:
  replicas: 1  # settings.env overrides this, the image and the resources
  selector:
    matchLabels: {app.kubernetes.io/component: worker}
  template:
    metadata:
      labels: {app.kubernetes.io/component: worker}
    spec:
      initContainers:
        # Compile for this node's CPU in a separate process, since the worker would retain the compiler's memory.
        - name: compile
          image: from-settings
          command: [python, -m, hpdask.kernels.precompile]
          env:
            - {name: HPDASK_CACHE, value: /cache}
          resources:
            requests: {cpu: "1", memory: 768Mi}
            limits: {cpu: "1", memory: 768Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: cache, mountPath: /cache}
            - {name: tmp, mountPath: /tmp}
      containers:
        - name: main
          image: from-settings
          # Keep the nanny: on SIGTERM it unregisters the worker, so that its tasks are rescheduled on the others.
          command: [dask, worker]
          args:
            - $(DASK_SCHEDULER_ADDRESS)
            - --name=$(DASK_WORKER_NAME)
            - --protocol=tls
            - --host=$(POD_IP)
            - --nthreads=$(CPU_LIMIT)
            - --memory-limit=$(MEMORY_LIMIT)
            - --no-dashboard
            - --dashboard-address=$(POD_IP):8787
          env:
            # Not in a ConfigMap: the operator overrides that with a tcp:// address.
            - {name: DASK_SCHEDULER_ADDRESS, value: "tls://hpdask-scheduler:8786"}
            - name: DASK_WORKER_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            # hpdask sizes its tasks by the limits that the worker reports, so they must be the container's.
            - name: CPU_LIMIT
              valueFrom: {resourceFieldRef: {resource: limits.cpu}}
            - name: MEMORY_LIMIT
              valueFrom: {resourceFieldRef: {resource: limits.memory}}
          ports:
            - {name: http-dashboard, containerPort: 8787, protocol: TCP}
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {cpu: "1", memory: 1Gi}
          # A worker opens this port only once it has connected to the scheduler.
          startupProbe:
            httpGet: {path: /health, port: http-dashboard}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 120
          livenessProbe:
            httpGet: {path: /health, port: http-dashboard}
            periodSeconds: 30
            timeoutSeconds: 10
            failureThreshold: 10
