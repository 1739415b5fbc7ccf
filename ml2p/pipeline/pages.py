"""`ml2p ui`: a workspace's MLflow and Prefect pages, on loopback."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack

from ml2p.pipeline.prefect_server import prefect_api
from ml2p.pipeline.privacy import redacted, set_defaults
from ml2p.pipeline.workspace import Workspace, tracking_uri


def serve_pages(workspace: Workspace, mlflow_port: int, prefect_port: int) -> None:
    """Servers that the environment already names are only pointed to."""
    set_defaults({"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"})
    with ExitStack() as stack:
        prefect, mlflow = (
            stack.enter_context(prefect_api(workspace, True, prefect_port)),
            tracking_uri(workspace),
        )
        if not mlflow.startswith("http"):
            socket.create_server(("127.0.0.1", mlflow_port)).close()  # fails if it is taken
            command = [
                "mlflow",
                "server",
                "--host=127.0.0.1",
                f"--port={mlflow_port}",
                "--workers=1",
            ]
            server = subprocess.Popen(
                [sys.executable, "-m", *command],
                cwd=workspace.state("mlflow"),
                env=os.environ | {"MLFLOW_BACKEND_STORE_URI": mlflow},
                stdout=subprocess.DEVNULL,
                start_new_session=True,
            )
            stack.callback(server.wait)
            stack.callback(os.killpg, server.pid, signal.SIGTERM)
            mlflow = f"http://127.0.0.1:{mlflow_port}"
        print(
            redacted(
                f"MLflow:  {mlflow}\nPrefect: {prefect.removesuffix('/api')}\nCtrl-C stops them."
            ),
            flush=True,
        )
        signal.pause()
