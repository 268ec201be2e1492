# Gives each worker one NVIDIA GPU, and scores on it. The image needs torch. Untried on a real GPU node.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

patches:
  - target: {name: hpdask-worker}
    patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: hpdask-worker
      spec:
        template:
          spec:
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: main
                env:
                  # Where GKE mounts the driver's libraries.
                  - {name: LD_LIBRARY_PATH, value: /usr/local/nvidia/lib64}
                resources:
                  limits: {nvidia.com/gpu: "1"}  # the DaskJob takes only strings
  - target: {name: hpdask-evaluate}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --score-device=cuda}

replacements:
  - source: {name: hpdask-settings, fieldPath: data.GPU_WORKER_MEMORY}
    targets:
      - select: {name: hpdask-worker}
        fieldPaths:
          - spec.template.spec.containers.0.resources.requests.memory
          - spec.template.spec.containers.0.resources.limits.memory
