apiVersion: batch/v1
kind: Job
metadata:
  name: hpdask-evaluate
spec:
  # A retry with invalid input would fail again, and job.py itself retries a lost cluster, since the operator's DaskJob
  # has no failure policy. A Pod that is evicted or preempted is replaced, and resumes.
  backoffLimit: 0
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget, status: "True"}]
  template:
    metadata:
      labels: {app.kubernetes.io/component: client}
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: from-settings
          command: [python, /job/job.py]
          env:
            # Not in a ConfigMap: the operator overrides that with a tcp:// address.
            - {name: DASK_SCHEDULER_ADDRESS, value: "tls://hpdask-scheduler:8786"}
            # The longest gap without a scheduler or a worker, in seconds. New nodes must start and pull the image.
            - {name: HPDASK_TIMEOUT, value: "600"}
          # hpdask reads the memory limit from the container's control group.
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {cpu: "2", memory: 2Gi}
          volumeMounts:
            - {name: job, mountPath: /job, readOnly: true}
      volumes:
        - name: job
          configMap: {name: hpdask-job}
