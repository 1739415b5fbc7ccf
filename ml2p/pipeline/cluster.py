"""Ray: joining a cluster, or starting a private one that stays on loopback."""

import logging
import os
import secrets
import site
import socket
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar
from unittest.mock import patch
from uuid import uuid4

import ray
import torch
import torch.distributed as dist
from ray.train.backend import Backend
from ray.train.torch import TorchConfig
from ray.train.v2.api.config import ScalingConfig

from ml2p.config import TrainSettings
from ml2p.errors import InputError
from ml2p.pipeline.privacy import set_defaults

FASTER_START = {
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.1",
    "RAY_TRAIN_METRICS_ENABLED": "0",
}
BYTES_A_CORE = 5_000_000  # with less to do, a worker takes longer to start than it saves
BYTES_A_MACHINE = 32_000_000  # the same, where a cluster may have to grow
MOST_WORKERS = 64  # unless `train.workers` asks for more

Work = TypeVar("Work")
Result = TypeVar("Result")


class Cluster(ExitStack):
    """The Ray at `RAY_ADDRESS`, or an embedded one. It is joined when first needed."""

    def __init__(self, settings: TrainSettings) -> None:
        super().__init__()
        self.settings, self.address = settings, os.environ.get("RAY_ADDRESS")
        self._torch: TorchConfig | None = None

    def workers(self, size: int) -> int:
        """For so many bytes of compact answers."""
        if self.settings.workers != "auto":
            return self.settings.workers
        if self.address:
            return max(1, min(size // BYTES_A_MACHINE, MOST_WORKERS))
        return max(1, min(size // BYTES_A_CORE, torch.get_num_threads()))

    def connect(self, workers: int) -> TorchConfig:
        if self._torch is None and self.address:
            self.callback(ray.shutdown)
            ray.init(self.address, logging_level=logging.WARNING)
            self._torch = TorchConfig()
        elif self._torch is None:
            # Ray's sockets need a shorter path than a workspace may have.
            scratch = self.enter_context(
                TemporaryDirectory(prefix="ray-", dir="/tmp", ignore_cleanup_errors=True)
            )
            self.callback(ray.shutdown)
            _start_embedded(Path(scratch), workers)
            self._torch = LoopbackConfig(folder=scratch)
        return self._torch

    def map(
        self, function: Callable[[Work], Result], pieces: Iterable[Work], workers: int
    ) -> Iterator[Result]:
        """As Ray tasks, in order. One whose machine is lost runs again elsewhere."""
        self.connect(workers)
        task: Any = ray.remote(lambda piece: function(piece))
        running = deque[Any]()
        for piece in pieces:
            running.append(task.remote(piece))
            if len(running) >= 2 * workers:
                yield ray.get(running.popleft())
        yield from (ray.get(result) for result in running)

    def scaling(self, size: int) -> ScalingConfig:
        """On a cluster, `auto` starts with the workers that are there, and takes on others."""
        wanted, is_auto = self.workers(size), self.settings.workers == "auto"
        self.connect(wanted)
        resources, device = ray.cluster_resources(), self.settings.device
        use_gpu = device == "cuda" or (device == "auto" and "GPU" in resources)
        if self.address:
            return ScalingConfig(num_workers=(1, wanted) if is_auto else wanted, use_gpu=use_gpu)
        available = int(resources.get("GPU" if use_gpu else "CPU", 0))
        if not available:
            raise InputError("train.device=cuda, but Ray finds no GPU")
        if wanted > available and not is_auto:
            raise InputError(f"train.workers={wanted} needs a GPU each, and there are {available}")
        return ScalingConfig(num_workers=min(wanted, available), use_gpu=use_gpu)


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
