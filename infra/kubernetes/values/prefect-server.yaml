# For Prefect's chart prefect-server.
global:
  prefect:
    image: { repository: ml2p, prefectTag: 0.2.0 }
server:
  command: [prefect]
  args: [server, start, --host, 0.0.0.0, --port, "4200"]
  uiConfig: { prefectUiApiUrl: /api }
  extraEnvVarsCM: ml2p
  env:
    - name: PGPASSWORD
      valueFrom: { secretKeyRef: { name: ml2p, key: PGPASSWORD } }
    - name: PREFECT_SERVER_API_AUTH_STRING
      valueFrom: { secretKeyRef: { name: ml2p, key: PREFECT_API_AUTH_STRING } }
  podSecurityContext: { runAsUser: 1000, fsGroup: 1000 }
  containerSecurityContext: { runAsUser: 1000 }
migrations: { enabled: false }  # the server migrates as it starts
postgresql: { enabled: false }
externalDatabase:
  connectionString: postgresql+asyncpg:///prefect
