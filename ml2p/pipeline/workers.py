"""Ray Train: a numerical stage on several workers, each with its own shards."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Generic, TypeVar

import ray.train
import torch
import torch.distributed as dist
from pyarrow.fs import FSSpecHandler, PyFileSystem
from ray.train.torch import TorchTrainer, get_device
from safetensors.torch import load, save_file
from torch.nn.parallel import DistributedDataParallel
from upath import UPath

from ml2p.config import Config
from ml2p.errors import InputError
from ml2p.pipeline.cluster import Cluster
from ml2p.pipeline.code import code_version
from ml2p.pipeline.shards import Shards
from ml2p.ticker import Ticker
from ml2p.training.progress import Progress, Report, State
from ml2p.training.share import Share, Team

RESTARTS = 3
Result = TypeVar("Result")


@dataclass(frozen=True)
class Job(Generic[Result]):
    stage: Callable[[Share, Report, State | None], Result]
    shards: Shards
    config: Config


def run_on_ray(job: Job[Result], cluster: Cluster, checkpoints: UPath) -> tuple[Result, int]:
    """The result and the number of workers. It resumes from that folder's last checkpoint."""
    scaling = cluster.scaling(job.shards.size)
    store = PyFileSystem(FSSpecHandler(checkpoints.fs)) if checkpoints.protocol else None
    trainer = TorchTrainer(
        _work,  # type: ignore[arg-type]
        train_loop_config={"job": job, "code": code_version()},
        torch_config=cluster.connect(scaling.max_workers),
        scaling_config=scaling,
        run_config=ray.train.RunConfig(
            name=checkpoints.name,
            storage_path=checkpoints.parent.path,
            storage_filesystem=store,
            failure_config=ray.train.FailureConfig(max_failures=RESTARTS),
            checkpoint_config=ray.train.CheckpointConfig(num_to_keep=2),
        ),
    )
    result = trainer.fit().return_value  # type: ignore[attr-defined]
    if isinstance(result, InputError):
        raise result
    return result


def _work(arguments: dict[str, Any]) -> tuple[Any, int] | InputError:
    """Bad input is returned. Raised, it would have Ray restart the workers in vain."""
    job, team, resume = arguments["job"], RayTeam(), None
    if set(team.everyones(code_version())) != {arguments["code"]}:
        return InputError(f"Ray's workers do not all run this ml2p ({arguments['code']})")
    if checkpoint := ray.train.get_checkpoint():
        with checkpoint.as_directory() as folder:
            resume = load(Path(folder, "state.safetensors").read_bytes())
    with TemporaryDirectory(prefix="ml2p-") as folder:
        shards = job.shards.split(team.size)[dist.get_rank()].nearby(Path(folder))
        share = Share(shards, shards.tally, job.config.seed, get_device(), team)
        report = _Checkpointer(share, job.config.train.checkpoint_seconds)
        try:
            return job.stage(share, report, resume), team.size
        except InputError as error:
            return error


class RayTeam(Team):
    """The workers of torch's process group."""

    def __init__(self) -> None:
        self.size = dist.get_world_size()

    def sum(self, total: torch.Tensor) -> torch.Tensor:
        total = total.contiguous()
        dist.all_reduce(total)
        return total

    def everyones(self, own: Result) -> list[Result]:
        found = [own] * self.size
        dist.all_gather_object(found, own)
        return found

    def gather(self, rows: torch.Tensor) -> torch.Tensor:
        return torch.cat(self.everyones(rows))

    def parallel(self, module: torch.nn.Module) -> torch.nn.Module:
        return DistributedDataParallel(module, forward_sync_buffers=False)


class _Checkpointer:
    """Shows progress, and checkpoints after the first pass and then by the first worker's clock."""

    def __init__(self, share: Share, seconds: float) -> None:
        self.share, self.seconds, self.due, self.ticker = share, seconds, 0.0, Ticker()
        self.leads = ray.train.get_context().get_world_rank() == 0

    def __call__(self, progress: Progress) -> None:
        if self.leads:
            self.ticker(progress)
        is_due = torch.tensor([float(self.leads and time.monotonic() >= self.due)])
        if not self.share.team.sum(is_due.to(self.share.device)):
            return
        with TemporaryDirectory() as folder:
            if self.leads:
                save_file(
                    {k: x.contiguous() for k, x in progress.state().items()},
                    Path(folder, "state.safetensors"),
                )
            checkpoint = ray.train.Checkpoint.from_directory(folder) if self.leads else None
            ray.train.report({"status": progress.status}, checkpoint)
        self.due = time.monotonic() + self.seconds
