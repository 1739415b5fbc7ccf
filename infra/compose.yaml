# Every service on one host. See docs/cluster.md. The secrets are in .env: run ./make-secrets.
name: ml2p

x-ml2p: &ml2p
  image: ml2p:0.2.0
  env_file: settings.env
  init: true
  restart: unless-stopped
x-s3-keys: &s3-keys
  AWS_ACCESS_KEY_ID: ${AWS_ACCESS_KEY_ID:?run make-secrets}
  AWS_SECRET_ACCESS_KEY: ${AWS_SECRET_ACCESS_KEY:?}
x-ray-node: &ray-node
  <<: *ml2p
  shm_size: 2gb
  environment:
    <<: *s3-keys
    RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?}

services:
  postgres:
    image: postgres:18.6
    restart: unless-stopped
    environment:
      POSTGRES_USER: ml2p
      POSTGRES_PASSWORD: ${PGPASSWORD:?}
    configs:
      - source: databases
        target: /docker-entrypoint-initdb.d/databases.sql
    volumes: [postgres:/var/lib/postgresql]
    healthcheck:
      test: pg_isready --host localhost
      interval: 5s

  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    # Its inner servers have no passwords, so only the S3 port leaves the container.
    command: >-
      server -s3 -dir=/data -ip=127.0.0.1 -ip.bind=127.0.0.1 -s3.ip.bind=0.0.0.0
      -s3.port.iceberg=0 -master.volumeSizeLimitMB=1024 -volume.max=0
    environment: *s3-keys
    ports: ["127.0.0.1:8333:8333"]
    volumes: [s3:/data]

  mlflow:
    <<: *ml2p
    command: >-
      mlflow server --host 0.0.0.0 --port 5000 --workers 1 --app-name basic-auth
      --backend-store-uri postgresql+psycopg2:///mlflow
    environment:
      <<: *s3-keys
      PGPASSWORD: ${PGPASSWORD:?}
      MLFLOW_AUTH_ADMIN_PASSWORD: ${MLFLOW_TRACKING_PASSWORD:?}
      MLFLOW_FLASK_SERVER_SECRET_KEY: ${MLFLOW_FLASK_SERVER_SECRET_KEY:?}
    ports: ["127.0.0.1:5000:5000"]
    depends_on:
      postgres: { condition: service_healthy }

  prefect-server:
    <<: *ml2p
    command: prefect server start --host 0.0.0.0 --port 4200
    environment:
      PGPASSWORD: ${PGPASSWORD:?}
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg:///prefect
      PREFECT_SERVER_API_AUTH_STRING: ${PREFECT_API_AUTH_STRING:?}
      PREFECT_UI_API_URL: /api
      PREFECT_UI_STATIC_DIRECTORY: /home/ml2p/ui
    ports: ["127.0.0.1:4200:4200"]
    depends_on:
      postgres: { condition: service_healthy }

  ray-head:
    <<: *ray-node
    build: { context: .., dockerfile: infra/Dockerfile }
    command: ray start --head --block --port 6379 --num-cpus 1

  ray-worker:
    <<: *ray-node
    command: ray start --block --address ray-head:6379
    depends_on: [ray-head]

  prefect-worker:
    <<: *ml2p
    command: prefect worker start --pool ml2p --type process --install-policy never
    environment:
      <<: *s3-keys
      PREFECT_API_AUTH_STRING: ${PREFECT_API_AUTH_STRING:?}
      MLFLOW_TRACKING_PASSWORD: ${MLFLOW_TRACKING_PASSWORD:?}
      RAY_ADDRESS: ray://ray-head:10001
      RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?}
    depends_on: [prefect-server, mlflow, s3, ray-head]

  # It fails, and is started again, until the worker has made its pool.
  deployment:
    <<: *ml2p
    restart: on-failure
    command: prefect --no-prompt deploy --all --prefect-file /etc/ml2p/prefect.yaml
    environment:
      PREFECT_API_AUTH_STRING: ${PREFECT_API_AUTH_STRING:?}
    depends_on: [prefect-worker]

  # It is started again until there is a champion. Restart it to serve a newer one.
  serving:
    <<: *ml2p
    command: >-
      mlflow models serve --model-uri models:/ml2p@champion --env-manager local
      --host 0.0.0.0 --port 8000
    environment:
      MLFLOW_TRACKING_PASSWORD: ${MLFLOW_TRACKING_PASSWORD:?}
    ports: ["127.0.0.1:8000:8000"]
    depends_on: [mlflow]

configs:
  databases:
    content: CREATE DATABASE mlflow; CREATE DATABASE prefect;

volumes:
  postgres:
  s3:
