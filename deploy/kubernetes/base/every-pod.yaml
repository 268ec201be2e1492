# A patch for all three kinds of Pod: the restricted Pod Security Standard, TLS and writable directories.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000  # settings.env overrides the user and both groups
        runAsGroup: 1000
        fsGroup: 1000
        # Otherwise each mount changes every file's ctime, and hpdask reads all sources again.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: main
          envFrom:
            - configMapRef: {name: hpdask-dask}
            - configMapRef: {name: hpdask-settings}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tls, mountPath: /tls, readOnly: true}
            - {name: cache, mountPath: /cache}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tls
          secret: {secretName: hpdask-tls, defaultMode: 288}  # 0440
        - {name: cache, emptyDir: {}}
        # No sizeLimit: the chunk cache adapts to the free disk space, which ignores it, so the Pod would be evicted.
        - {name: tmp, emptyDir: {}}
