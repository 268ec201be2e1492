# The store and the results under S3_FOLDER, with the keys of the Secret hpdask-s3. The scheduler gets no keys.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources: [../../base]

patches:
  - target: {name: hpdask-worker|hpdask-evaluate}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/envFrom/-
        value: {secretRef: {name: hpdask-s3}}
      # If the Secret is invalid, do not fall back to the node's own credentials.
      - op: add
        path: /spec/template/spec/containers/0/env/-
        value: {name: AWS_EC2_METADATA_DISABLED, value: "true"}
  - target: {name: hpdask-evaluate}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args, value: [$(S3_FOLDER)]}
  - target: {name: hpdask-worker}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/resources/requests/ephemeral-storage, value: from-settings}

# Each worker reserves disk space for its chunk cache. A limit would evict it, since Dask also spills to that disk.
replacements:
  - source: {name: hpdask-settings, fieldPath: data.HPDASK_CHUNK_CACHE}
    targets:
      - select: {name: hpdask-worker}
        fieldPaths: [spec.template.spec.containers.0.resources.requests.ephemeral-storage]
