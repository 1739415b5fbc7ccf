# Registers prefect.yaml. It fails, and runs again, until the Prefect worker has made its pool.
apiVersion: batch/v1
kind: Job
metadata:
  name: deployment
spec:
  backoffLimit: 20
  ttlSecondsAfterFinished: 60  # so that the next `kubectl apply` registers it again
  template:
    spec:
      restartPolicy: OnFailure
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: deployment
          image: ml2p
          command: [prefect, --no-prompt, deploy, --all, --prefect-file, /etc/ml2p/prefect.yaml]
          envFrom:
            - configMapRef: { name: ml2p }
          env:
            - name: PREFECT_API_AUTH_STRING
              valueFrom: { secretKeyRef: { name: ml2p, key: PREFECT_API_AUTH_STRING } }
          volumeMounts:
            - { name: deployment, mountPath: /etc/ml2p }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
      volumes:
        - name: deployment
          configMap: { name: ml2p-deployment }
