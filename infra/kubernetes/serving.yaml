# It restarts until there is a champion. To serve a newer one: kubectl rollout restart deploy/serving
apiVersion: apps/v1
kind: Deployment
metadata:
  name: serving
spec:
  replicas: 1
  selector:
    matchLabels: { app: serving }
  template:
    metadata:
      labels: { app: serving }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: serving
          image: ml2p
          command: [mlflow, models, serve, --model-uri, "models:/ml2p@champion", --env-manager, local]
          args: [--host, 0.0.0.0, --port, "8000"]
          envFrom:
            - configMapRef: { name: ml2p }
          env:
            - name: MLFLOW_TRACKING_PASSWORD
              valueFrom: { secretKeyRef: { name: ml2p, key: MLFLOW_TRACKING_PASSWORD } }
          readinessProbe:
            httpGet: { path: /ping, port: 8000 }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          resources:
            limits: { cpu: 1, memory: 2Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: serving
spec:
  selector: { app: serving }
  ports:
    - port: 8000
