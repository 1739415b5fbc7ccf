# For Prefect's chart prefect-worker. The flow runs in this pod, and its heavy work on Ray.
worker:
  image: { repository: ml2p, prefectTag: 0.2.0 }
  command: [prefect]
  args: [worker, start, --pool, ml2p, --type, process, --install-policy, never]
  config: { workPool: ml2p, type: process }
  apiConfig: selfHostedServer
  selfHostedServerApiConfig: { apiUrl: "http://prefect-server:4200/api" }
  extraEnvVarsCM: ml2p
  extraEnvVars:
    - name: RAY_ADDRESS
      value: ray://ray-head-svc:10001
    - name: RAY_AUTH_TOKEN
      valueFrom: { secretKeyRef: { name: ray, key: auth_token } }
    - name: PREFECT_API_AUTH_STRING
      valueFrom: { secretKeyRef: { name: ml2p, key: PREFECT_API_AUTH_STRING } }
    - name: MLFLOW_TRACKING_PASSWORD
      valueFrom: { secretKeyRef: { name: ml2p, key: MLFLOW_TRACKING_PASSWORD } }
    - name: AWS_ACCESS_KEY_ID
      valueFrom: { secretKeyRef: { name: ml2p, key: AWS_ACCESS_KEY_ID, optional: true } }
    - name: AWS_SECRET_ACCESS_KEY
      valueFrom: { secretKeyRef: { name: ml2p, key: AWS_SECRET_ACCESS_KEY, optional: true } }
  podSecurityContext: { runAsUser: 1000, fsGroup: 1000 }
  containerSecurityContext: { runAsUser: 1000 }
  resources:
    requests: { cpu: 500m, memory: 2Gi }
    limits: { cpu: "2", memory: 4Gi }
role: { create: false }  # it makes no pods
rolebinding: { create: false }
