# Sources, the store and the results on the shared volume of ../../claim.yaml. The scheduler does not mount it.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources: [../../base]

patches:
  - target: {name: hpdask-worker|hpdask-evaluate}
    patch: |
      - op: add
        path: /spec/template/spec/volumes/-
        value: {name: data, persistentVolumeClaim: {claimName: hpdask-data}}
      - op: add
        path: /spec/template/spec/containers/0/volumeMounts/-
        value: {name: data, mountPath: /data}
  - target: {name: hpdask-evaluate}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/workingDir, value: /data}
      - {op: add, path: /spec/template/spec/containers/0/args, value: [/data]}
