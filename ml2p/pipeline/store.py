"""Reaching MLflow, and fetching a model from it."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import mlflow
from mlflow.exceptions import MlflowException

from ml2p.errors import InputError
from ml2p.pipeline.privacy import redacted, set_defaults
from ml2p.pipeline.workspace import Workspace, tracking_uri

MODEL_FOLDER = "data/ml2p-model"  # within a logged model


def connect(workspace: Workspace) -> str:
    """Point MLflow at the workspace's store, and return its URI."""
    set_defaults({"MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false"})
    for name in "mlflow", "alembic":
        logging.getLogger(name).setLevel(logging.WARNING)
    mlflow.set_tracking_uri(uri := tracking_uri(workspace))
    return uri


@contextmanager
def download(uri: str) -> Iterator[Path]:
    """The model folder of a logged model, for as long as the context lasts."""
    if not mlflow.is_tracking_uri_set():
        connect(Workspace.find())
    with TemporaryDirectory() as scratch:
        try:
            folder = mlflow.artifacts.download_artifacts(uri, dst_path=scratch)
        except MlflowException as error:
            if error.get_http_status_code() >= 500:
                raise
            raise InputError(
                redacted(f"{uri} is not in {mlflow.get_tracking_uri()}: {error.message}")
            ) from None
        yield Path(folder, MODEL_FOLDER)
