# Moves the Pods of a Kubernetes overlay into one DaskJob, so that both deployment methods run the same Pods.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources: [daskjob.yaml]

replacements:
  - source: {kind: Job, fieldPath: spec.template.spec}
    targets: [{select: {kind: DaskJob}, fieldPaths: [spec.job.spec]}]
  - source: {kind: Deployment, name: hpdask-scheduler, fieldPath: spec.template.spec}
    targets: [{select: {kind: DaskJob}, fieldPaths: [spec.cluster.spec.scheduler.spec]}]
  - source: {kind: Deployment, name: hpdask-worker, fieldPath: spec.template.spec}
    targets: [{select: {kind: DaskJob}, fieldPaths: [spec.cluster.spec.worker.spec]}]
  - source: {kind: Deployment, name: hpdask-worker, fieldPath: spec.replicas}
    targets: [{select: {kind: DaskJob}, fieldPaths: [spec.cluster.spec.worker.replicas]}]

patches:
  # Kustomize omits resources with this annotation from its output.
  - target: {kind: Deployment|Job|Service}
    patch: |
      kind: Any
      metadata:
        name: any
        annotations: {config.kubernetes.io/local-config: "true"}
