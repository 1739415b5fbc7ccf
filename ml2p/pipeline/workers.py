"""Ray Train: the training loop on several workers, each with its own shards."""

import os
import time
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import ray.train
import torch
import torch.distributed as dist
from ray.train.torch import TorchTrainer, get_device
from safetensors.torch import load, save_file
from torch.nn.parallel import DistributedDataParallel

from ml2p.config import Config
from ml2p.errors import InputError
from ml2p.pipeline.cluster import connected
from ml2p.pipeline.shards import Shards
from ml2p.stages import train
from ml2p.ticker import Ticker
from ml2p.training.design import Design
from ml2p.training.progress import Estimate, Progress
from ml2p.training.share import Share, Team
from ml2p.vae.decoder import Decoder

BYTES_A_WORKER = 5_000_000  # with less to do, a worker takes longer to start than it saves
RESTARTS = 3


@dataclass(frozen=True)
class Job:
    shards: Shards
    design: Design
    start: Decoder
    config: Config


def train_on_ray(job: Job, checkpoints: Path) -> tuple[Estimate, int]:
    """The estimate and the number of workers. It resumes from that folder's last checkpoint."""
    settings = job.config.train
    wanted = (
        max(1, job.shards.size // BYTES_A_WORKER)
        if settings.workers == "auto"
        else settings.workers
    )
    cores = torch.get_num_threads()
    with connected(min(wanted, cores) if settings.workers == "auto" else wanted) as torch_config:
        resources = ray.cluster_resources()
        use_gpu = settings.device != "cpu" and "GPU" in resources
        if settings.device == "cuda" and not use_gpu:
            raise InputError("train.device=cuda, but Ray finds no GPU")
        available = int(resources.get("GPU" if use_gpu else "CPU", 1))
        if (
            use_gpu
            and settings.workers != "auto"
            and wanted > available
            and not os.environ.get("RAY_ADDRESS")
        ):
            raise InputError(f"train.workers={wanted} needs a GPU each, and there are {available}")
        workers = min(wanted, available) if settings.workers == "auto" else wanted
        trainer = TorchTrainer(
            _work,  # type: ignore[arg-type]
            train_loop_config={"job": job},
            torch_config=torch_config,
            scaling_config=ray.train.ScalingConfig(num_workers=workers, use_gpu=use_gpu),
            run_config=ray.train.RunConfig(
                name=checkpoints.name,
                storage_path=str(checkpoints.parent.resolve()),
                failure_config=ray.train.FailureConfig(max_failures=RESTARTS),
                checkpoint_config=ray.train.CheckpointConfig(num_to_keep=2),
            ),
        )
        result = trainer.fit().return_value  # type: ignore[attr-defined]
    if isinstance(result, InputError):
        raise result
    return result, workers


def _work(arguments: dict[str, Job]) -> Estimate | InputError:
    job, team, resume = arguments["job"], RayTeam(), None
    shards = job.shards.share(dist.get_rank(), team.size)
    share = Share(shards, len(job.design.q), job.config.seed, get_device(), team)
    if checkpoint := ray.train.get_checkpoint():
        with checkpoint.as_directory() as folder:
            resume = load(Path(folder, "state.safetensors").read_bytes())
    report = _Checkpointer(share, job.config.train.checkpoint_seconds)
    try:
        return train(share, job.design, job.start, job.config, report, resume)
    except InputError as error:  # raised, it would have Ray restart the workers in vain
        return error


class RayTeam(Team):
    """The workers of torch's process group."""

    def __init__(self) -> None:
        self.size = dist.get_world_size()

    def sum(self, total: torch.Tensor) -> torch.Tensor:
        total = total.contiguous()
        dist.all_reduce(total)
        return total

    def gather(self, rows: torch.Tensor) -> torch.Tensor:
        everyone = [rows] * self.size
        dist.all_gather_object(everyone, rows)
        return torch.cat(everyone)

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
