"""The pipeline's steps from compact data to a checked model. The flow and `reproduce` share them.

Training is always on Ray. The other steps go there when the data is large.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import partial, reduce
from typing import TypeVar

import torch
from upath import UPath

from ml2p import stages
from ml2p.config import Config
from ml2p.devices import choose_device
from ml2p.errors import InputError, listed
from ml2p.evaluation.summary import Evaluation, assess
from ml2p.evaluation.sums import Sums
from ml2p.model import Model
from ml2p.pipeline.cluster import Cluster
from ml2p.pipeline.preparation import Dataset
from ml2p.pipeline.shards import Shards
from ml2p.pipeline.workers import Job, run_on_ray
from ml2p.promotion import Check, checks_against, compared, own_checks
from ml2p.ticker import Ticker
from ml2p.training.share import CPU, Share
from ml2p.vae.decoder import Decoder

LARGE = 64_000_000  # bytes of compact answers
Result = TypeVar("Result")


def estimate_covariance(
    data: Dataset, config: Config, reference: Model | None, cluster: Cluster
) -> Decoder:
    q, design, shards = data.q, data.design, data.training
    if bare := q.skills_where(~q.loads[shards.tally.estimable.numpy()].any(0)):
        raise InputError(f"once persons are held out, too few answers remain for {listed(bare)}")

    def stage(share: Share, *_: object) -> Decoder:  # too short to be worth checkpoints
        return stages.covariance(share, design, q, config, reference, Ticker())

    if shards.size < LARGE:
        return stage(Share(shards, shards.tally, config.seed))
    return run_on_ray(Job(stage, shards, config), cluster, shards.folder / "covariance")[0]


def train(
    data: Dataset, start: Decoder, config: Config, cluster: Cluster, checkpoints: UPath
) -> tuple[Model, int]:
    """The model, and the number of workers."""
    design = data.design
    job = Job(
        lambda share, report, resume: stages.train(share, design, start, config, report, resume),
        data.training,
        config,
    )
    estimate, workers = run_on_ray(job, cluster, checkpoints)
    if data.training.size < LARGE:  # no later step needs it
        cluster.close()
    return Model(data.q, estimate, config), workers


def evaluate(model: Model, data: Dataset, cluster: Cluster) -> Evaluation:
    """The likelihood comes from the training persons, prediction from the held-out ones, and
    everything else from both."""
    device = choose_device("cpu" if model.config.train.device == "cpu" else "auto")
    parts = (
        sums
        for shards, fitted in ((data.training, True), (data.held_out, False))
        for sums in _over(partial(_sums, model, device, fitted), shards, data, cluster, device)
    )
    return assess(model, reduce(Sums.merge, parts), data.findings)


def _sums(model: Model, device: torch.device, fitted: bool, shards: Shards) -> Sums:
    sums = Sums(model, device)
    sums.add(shards, fitted, predict=not fitted)
    return sums


def check(
    evaluation: Evaluation,
    data: Dataset,
    champion: Model | None,
    champion_metrics: Mapping[str, float],
    cluster: Cluster,
) -> list[Check]:
    model, metrics = evaluation.model, evaluation.metrics
    checks = own_checks(model, metrics)
    if champion and model.link:
        comparisons = _over(partial(compared, champion, model), data.held_out, data, cluster)
        checks += checks_against(champion, champion_metrics, model, metrics, comparisons)
    return checks


def _over(
    work: Callable[[Shards], Result],
    shards: Shards,
    data: Dataset,
    cluster: Cluster,
    device: torch.device = CPU,
) -> Iterator[Result]:
    """The results for all of the shards: in one piece here, or in several on Ray's CPUs."""
    if data.training.size < LARGE or device != CPU:
        return iter([work(shards)])
    workers = cluster.workers(data.training.size)
    return cluster.map(
        work, shards.split(workers * (1 + shards.size // (workers * LARGE))), workers
    )
