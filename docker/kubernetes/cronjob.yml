# Kubernetes keeps the schedule, and each Job is one `etld run`. Use this or the Deployment, not both.
# docs/replicas.md makes the Secret and the ConfigMap.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: etld
spec:
  schedule: "5 0 * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      # etld retries the steps that are safe to repeat. A second pod would repeat them all.
      backoffLimit: 0
      template:
        metadata:
          labels:
            app.kubernetes.io/name: etld
            app.kubernetes.io/component: run
        spec:
          restartPolicy: Never
          # Must be longer than stop_grace.
          terminationGracePeriodSeconds: 30
          automountServiceAccountToken: false
          enableServiceLinks: false
          securityContext:
            runAsNonRoot: true
            runAsUser: 10001
            runAsGroup: 10001
            seccompProfile: { type: RuntimeDefault }
          containers:
            - name: etld
              image: registry.example.com/etld:latest # your build of docker/Dockerfile
              args: [run] # with several pipelines: [run, NAME]
              envFrom:
                - secretRef: { name: etld }
              # Named, so that a Secret without them stops the pod. SQLite would be lost with it.
              env:
                - name: ETLD_LEDGER_URL
                  valueFrom:
                    secretKeyRef: { name: etld, key: ETLD_LEDGER_URL }
                - name: ETLD_DATABASE_URL
                  valueFrom:
                    secretKeyRef: { name: etld, key: ETLD_DATABASE_URL }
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
