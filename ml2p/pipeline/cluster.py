"""Ray: joining a cluster, or starting a private one that stays on loopback."""

import logging
import os
import secrets
import site
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch
from uuid import uuid4

import ray
import torch.distributed as dist
from ray.train.backend import Backend
from ray.train.torch import TorchConfig

from ml2p.pipeline.privacy import set_defaults

FASTER_START = {
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.1",
    "RAY_TRAIN_METRICS_ENABLED": "0",
}


@contextmanager
def connected(cpus: int) -> Iterator[TorchConfig]:
    """Connect to `RAY_ADDRESS`, or to an embedded Ray with at least so many CPUs."""
    with ExitStack() as stack:
        # Ray's sockets need a shorter path than a workspace may have.
        scratch = stack.enter_context(
            TemporaryDirectory(prefix="ray-", dir="/tmp", ignore_cleanup_errors=True)
        )
        stack.callback(ray.shutdown)
        if address := os.environ.get("RAY_ADDRESS"):
            ray.init(address, logging_level=logging.WARNING)
            yield TorchConfig()
        else:
            _start_embedded(Path(scratch), cpus)
            yield LoopbackConfig(folder=scratch)


def _start_embedded(scratch: Path, cpus: int) -> None:
    loopback = socket.if_indextoname(1)
    set_defaults(FASTER_START | {"GLOO_SOCKET_IFNAME": loopback, "NCCL_SOCKET_IFNAME": loopback})
    set_defaults({"RAY_AUTH_TOKEN": secrets.token_hex(32)})
    # Unless HOME has this file, Ray asks cloud metadata addresses where it is running.
    (scratch / "ray_bootstrap_config.yaml").write_text("{}")
    with patch.dict(os.environ, HOME=str(scratch), PYTHONUSERBASE=site.getuserbase()):
        ray.init(
            "local",
            num_cpus=cpus,
            include_dashboard=False,
            object_store_memory=200_000_000,
            logging_level=logging.WARNING,
            _temp_dir=str(scratch),
        )


@dataclass
class LoopbackConfig(TorchConfig):
    """Workers meet through a file: torch's TCP store would listen on every interface."""

    folder: str = ""

    @property
    def backend_cls(self) -> type[Backend]:
        return _LoopbackBackend


class _LoopbackBackend(Backend):
    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        backend = "nccl" if worker_group.get_resources_per_worker().get("GPU") else "gloo"
        meeting, size = f"file://{backend_config.folder}/{uuid4()}", len(worker_group)

        def join(rank: int) -> None:
            dist.init_process_group(backend, meeting, rank=rank, world_size=size)

        ray.get([worker_group.execute_single_async(rank, join, rank) for rank in range(size)])
