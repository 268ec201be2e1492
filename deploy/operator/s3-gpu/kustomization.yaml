apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources: [../../kubernetes/overlays/s3-gpu]
components: [../daskjob]
