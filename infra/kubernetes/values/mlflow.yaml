# For the chart in MLflow's repository.
fullnameOverride: mlflow
image: { repository: ml2p, tag: 0.2.0 }
server:
  value_options: { host: 0.0.0.0, port: 5000, workers: 1, app_name: basic-auth }
mlflow:
  backendStoreUri: postgresql+psycopg2:///mlflow
envFrom:
  - configMapRef: { name: ml2p }
env:
  - name: PGPASSWORD
    valueFrom: { secretKeyRef: { name: ml2p, key: PGPASSWORD } }
  - name: MLFLOW_AUTH_ADMIN_PASSWORD
    valueFrom: { secretKeyRef: { name: ml2p, key: MLFLOW_TRACKING_PASSWORD } }
  - name: MLFLOW_FLASK_SERVER_SECRET_KEY
    valueFrom: { secretKeyRef: { name: ml2p, key: MLFLOW_FLASK_SERVER_SECRET_KEY } }
  - name: AWS_ACCESS_KEY_ID
    valueFrom: { secretKeyRef: { name: ml2p, key: AWS_ACCESS_KEY_ID, optional: true } }
  - name: AWS_SECRET_ACCESS_KEY
    valueFrom: { secretKeyRef: { name: ml2p, key: AWS_SECRET_ACCESS_KEY, optional: true } }
resources:
  limits: { cpu: 1, memory: 2Gi }
