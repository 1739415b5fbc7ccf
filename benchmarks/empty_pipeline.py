"""An empty Prefect flow, an empty Ray Train fit and an MLflow registration, one after another.

They share one process, and Ray starts with ml2p's own faster settings.
"""

import os
from pathlib import Path

HERE = Path("empty").resolve()
HERE.mkdir()
os.environ["PREFECT_HOME"] = str(HERE)

from ml2p.config import TrainSettings
from ml2p.pipeline.cluster import Cluster

import mlflow
from prefect import flow
from ray.train import RunConfig, ScalingConfig
from ray.train.torch import TorchTrainer

flow(lambda: None)()

with Cluster(TrainSettings()) as cluster:
    TorchTrainer(
        lambda: None,
        torch_config=cluster.connect(1),
        scaling_config=ScalingConfig(num_workers=1),
        run_config=RunConfig(storage_path=str(HERE)),
    ).fit()

mlflow.set_tracking_uri(f"sqlite:///{HERE}/mlflow.db")
with mlflow.start_run():
    mlflow.pyfunc.log_model(
        name="model", loader_module="math", pip_requirements=[], registered_model_name="empty"
    )
