# The shared volume. In no overlay, since it must outlive `kubectl delete -k`.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: hpdask-data
spec:
  accessModes: [ReadWriteMany]
  # storageClassName: nfs  # needed if the default class has no ReadWriteMany
  resources:
    requests:
      storage: 100Gi
