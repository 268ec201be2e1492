# A scheduler, workers and an evaluation Job. An overlay adds the store.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources: [scheduler.yaml, workers.yaml, job.yaml, network-policy.yaml]

labels:
  - pairs: {app.kubernetes.io/name: hpdask}
    includeSelectors: true

generatorOptions:
  disableNameSuffixHash: true
configMapGenerator:
  - {name: hpdask-settings, envs: [settings.env]}
  - {name: hpdask-dask, envs: [dask.env]}
  - {name: hpdask-job, files: [job.py]}

patches:
  - path: every-pod.yaml
    target: {kind: Deployment|Job}

replacements:
  - source: {name: hpdask-settings, fieldPath: data.IMAGE}
    targets:
      - select: {kind: Deployment}
        fieldPaths: [spec.template.spec.containers.0.image]
      - select: {kind: Job}
        fieldPaths: [spec.template.spec.containers.0.image]
      - select: {name: hpdask-worker}
        fieldPaths: [spec.template.spec.initContainers.0.image]
  - source: {name: hpdask-settings, fieldPath: data.USER_ID}
    targets:
      - select: {kind: Deployment}
        fieldPaths: [spec.template.spec.securityContext.runAsUser]
      - select: {kind: Job}
        fieldPaths: [spec.template.spec.securityContext.runAsUser]
  - source: {name: hpdask-settings, fieldPath: data.GROUP_ID}
    targets:
      - select: {kind: Deployment}
        fieldPaths: [spec.template.spec.securityContext.runAsGroup, spec.template.spec.securityContext.fsGroup]
      - select: {kind: Job}
        fieldPaths: [spec.template.spec.securityContext.runAsGroup, spec.template.spec.securityContext.fsGroup]
  - source: {name: hpdask-settings, fieldPath: data.WORKERS}
    targets:
      - select: {name: hpdask-worker}
        fieldPaths: [spec.replicas]
  - source: {name: hpdask-settings, fieldPath: data.WORKER_CPU}
    targets:
      - select: {name: hpdask-worker}
        fieldPaths:
          - spec.template.spec.containers.0.resources.requests.cpu
          - spec.template.spec.containers.0.resources.limits.cpu
  - source: {name: hpdask-settings, fieldPath: data.WORKER_MEMORY}
    targets:
      - select: {name: hpdask-worker}
        fieldPaths:
          - spec.template.spec.containers.0.resources.requests.memory
          - spec.template.spec.containers.0.resources.limits.memory
