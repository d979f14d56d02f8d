# Replicas that keep the schedule themselves. docs/replicas.md makes the Secret and the ConfigMap.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: etld
spec:
  replicas: 2
  strategy:
    rollingUpdate:
      maxUnavailable: 0
      maxSurge: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: etld
      app.kubernetes.io/component: daemon
  template:
    metadata:
      labels:
        app.kubernetes.io/name: etld
        app.kubernetes.io/component: daemon
    spec:
      # Must be longer than stop_grace.
      terminationGracePeriodSeconds: 30
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: etld
              app.kubernetes.io/component: daemon
      containers:
        - name: etld
          image: registry.example.com/etld:latest # your build of docker/Dockerfile
          args: [daemon]
          envFrom:
            - secretRef: { name: etld }
          # Named, so that a Secret without them stops the pod. With SQLite each pod would run every slot.
          env:
            - name: ETLD_LEDGER_URL
              valueFrom:
                secretKeyRef: { name: etld, key: ETLD_LEDGER_URL }
            - name: ETLD_DATABASE_URL
              valueFrom:
                secretKeyRef: { name: etld, key: ETLD_DATABASE_URL }
          # No liveness or startup probe: `etld health` also fails while Telegram or PostgreSQL is
          # down, which a restart does not cure, and PID 1 already restarts a daemon that is stuck.
          readinessProbe:
            exec:
              command: [etld, health]
            periodSeconds: 15
            timeoutSeconds: 10
          resources:
            requests: { cpu: 50m, memory: 128Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: project, mountPath: /project, readOnly: true }
            - { name: data, mountPath: /data }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: project
          configMap: { name: etld-project }
        # Scratch space, lost with the pod.
        - name: data
          emptyDir: {}
        - name: tmp
          emptyDir: {}
