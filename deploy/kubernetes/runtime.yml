# One runtime on each node that is labelled for it. A schema validator checks this file, and no cluster has run it.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: surety-runtime
spec:
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: { maxUnavailable: 1 }
  selector:
    matchLabels: { app.kubernetes.io/name: surety-runtime }
  template:
    metadata:
      labels: { app.kubernetes.io/name: surety-runtime }
    spec:
      nodeSelector: { surety/runtime: "true" }
      automountServiceAccountToken: false
      enableServiceLinks: false
      # A runtime waits up to a minute for the calls under way.
      terminationGracePeriodSeconds: 70
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        # Replace it with the id of the group that owns /dev/tpmrm0 on your nodes, which is usually `tss`.
        supplementalGroups: [59]
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: runtime
          image: surety-runtime
          args: [serve, --config, /etc/surety/runtime.toml]
          ports:
            - { name: health, containerPort: 8081 }
          startupProbe:
            httpGet: { port: health, path: /healthz }
            periodSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: { port: health, path: /healthz }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { port: health, path: /readyz }
            periodSeconds: 5
          resources:
            requests: { cpu: "1", memory: 1Gi }
            limits:
              memory: 8Gi
              # Replace it with the name under which your device plugin offers /dev/tpmrm0. A hostPath would need a privileged pod.
              example.com/tpmrm: 1
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: settings, mountPath: /etc/surety, readOnly: true }
      volumes:
        - name: settings
          secret: { secretName: surety-runtime, defaultMode: 288 } # 0440
