# Two brokers on PostgreSQL. A schema validator checks this file, and no cluster has run it. See docs/operations/containers.md.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: surety-broker
automountServiceAccountToken: false
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: surety-broker
spec:
  replicas: 2
  strategy:
    type: RollingUpdate
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  minReadySeconds: 5
  selector:
    matchLabels: { app.kubernetes.io/name: surety-broker }
  template:
    metadata:
      labels: { app.kubernetes.io/name: surety-broker }
    spec:
      serviceAccountName: surety-broker
      # Otherwise a Service named `surety` would set variables that start with SURETY_.
      enableServiceLinks: false
      # The pause below, 25 seconds for requests, and the last checkpoint.
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: surety-broker }
      containers:
        - name: broker
          image: surety-broker
          args: [broker, serve, --config, /etc/surety/broker.toml]
          ports:
            - { name: https, containerPort: 8443 }
          # An upgrade may migrate the database before the port opens.
          startupProbe:
            httpGet: { scheme: HTTPS, port: https, path: /healthz }
            periodSeconds: 5
            failureThreshold: 720
          livenessProbe:
            httpGet: { scheme: HTTPS, port: https, path: /healthz }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { scheme: HTTPS, port: https, path: /readyz }
            periodSeconds: 5
            timeoutSeconds: 3
          # A broker closes its port at SIGTERM, so the Service must have dropped it first.
          lifecycle:
            preStop:
              sleep: { seconds: 5 }
          resources:
            requests: { cpu: 500m, memory: 512Mi }
            limits: { memory: 4Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: settings, mountPath: /etc/surety, readOnly: true }
      volumes:
        - name: settings
          secret: { secretName: surety-broker, defaultMode: 288 } # 0440
---
# It must pass TCP through: a runtime's evidence is bound to its own TLS connection.
apiVersion: v1
kind: Service
metadata:
  name: surety-broker
spec:
  selector: { app.kubernetes.io/name: surety-broker }
  ports:
    - { name: https, port: 8443, targetPort: https }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: surety-broker
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: surety-broker }
