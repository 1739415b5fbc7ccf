# One image for every service. From the repository's root:
#   docker build -f infra/Dockerfile -t ml2p:0.2.0 .
#   docker build -f infra/Dockerfile -t ml2p:0.2.0-cuda --build-arg TORCH=cu130 .
FROM python:3.11.14-slim-bookworm
ARG TORCH=cpu

COPY constraints.txt /src/
RUN pip install --no-cache-dir --no-deps --index-url https://download.pytorch.org/whl/${TORCH} \
        --constraint /src/constraints.txt torch
COPY pyproject.toml README.md /src/
COPY conf /src/conf
COPY flows /src/flows
COPY ml2p /src/ml2p
RUN pip install --no-cache-dir --constraint /src/constraints.txt '/src[cluster]' && rm -r /src
COPY infra/mlflow-auth.ini infra/prefect.yaml /etc/ml2p/

# Unless its home has this file, Ray asks cloud metadata addresses where it is running.
RUN useradd --uid 1000 --create-home ml2p && echo '{}' > /home/ml2p/ray_bootstrap_config.yaml
USER 1000
WORKDIR /home/ml2p

ENV DO_NOT_TRACK=1 \
    DVC_NO_ANALYTICS=1 \
    MLFLOW_DISABLE_TELEMETRY=true \
    MLFLOW_MODEL_CATALOG_URI= \
    PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY=false \
    PREFECT_SERVER_ANALYTICS_ENABLED=false \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/
