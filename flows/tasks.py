"""The flow's tasks. Those that reach a store are retried; bad data never is."""

import logging
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from prefect import get_run_logger, task
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE

from ml2p.config import Config
from ml2p.devices import choose_device
from ml2p.errors import InputError
from ml2p.evaluation.summary import Evaluation, assess
from ml2p.linking import LinkError, link
from ml2p.model import Model
from ml2p.outputs import write_table
from ml2p.pipeline import steps, versioning
from ml2p.pipeline.lineage import Lineage
from ml2p.pipeline.registry import Registry, Version
from ml2p.pipeline.steps import Dataset
from ml2p.pipeline.workers import Job, train_on_ray
from ml2p.pipeline.workspace import Workspace
from ml2p.promotion import Check, checks_against, own_checks
from ml2p.storage import TABLES
from ml2p.vae.decoder import Decoder


def _is_transient(task: Any, run: Any, state: Any) -> bool:
    return not isinstance(state.data, InputError)


def _announce(task: Any, run: Any, state: Any) -> None:
    logging.getLogger("ml2p").info("... %s", task.name.replace("_", " "))


# Prefect caches nothing here: a whole run is skipped by its fingerprint, which goes by content.
step = task(cache_policy=NO_CACHE, persist_result=False, on_running=[_announce])
retried = task(
    cache_policy=NO_CACHE,
    persist_result=False,
    on_running=[_announce],
    retries=4,
    retry_delay_seconds=[1, 5, 20, 60],
    retry_condition_fn=_is_transient,
)


@retried
def snapshot(workspace: Workspace) -> str:
    return versioning.snapshot(workspace)


@retried
def look_up(
    workspace: Workspace, lineage: Lineage
) -> tuple[Registry, Version | None, Version | None]:
    """The registry, a version already made from the same inputs, and the champion."""
    registry = Registry(lineage.config.registry.name, workspace)
    for version in registry.versions():
        if "fingerprint" in version.tags and "verdict" not in version.tags:  # its run was killed
            registry.settle(version.number)
    return registry, registry.made_from(lineage.fingerprint), registry.champion()


@retried
def fetch(registry: Registry, champion: Version) -> tuple[Model, dict[str, float]]:
    return registry.load(champion), registry.metrics(champion)


@step
def validate(workspace: Workspace, lineage: Lineage, scratch: Path) -> Dataset:
    data = steps.prepare(workspace, lineage.data_hash, lineage.config, scratch)
    for finding in data.findings:
        (get_run_logger().warning if finding.level == "warning" else get_run_logger().info)(
            finding.message
        )
    return data


@step
def estimate_covariance(data: Dataset, config: Config, champion: Model | None) -> Decoder:
    return steps.estimate_covariance(data, config, champion)


@step
def train(data: Dataset, start: Decoder, config: Config, checkpoints: Path) -> tuple[Model, int]:
    estimate, workers = train_on_ray(Job(data.training, data.design, start, config), checkpoints)
    return Model(data.q, estimate, config), workers


@step
def link_to_champion(model: Model, champion: Model, data: Dataset) -> tuple[Model, list[Check]]:
    try:
        return link(model, champion, data.findings.unused), []
    except LinkError as error:
        return model, [Check("link", False, str(error))]


@step
def evaluate(model: Model, data: Dataset) -> Evaluation:
    device = choose_device("cpu" if model.config.train.device == "cpu" else "auto")
    return assess(model, data.training, data.held_out, data.findings, device)


@step
def check(
    evaluation: Evaluation,
    data: Dataset,
    champion: Model | None,
    champion_metrics: dict[str, float],
) -> list[Check]:
    model, metrics = evaluation.model, evaluation.metrics
    checks = own_checks(model, metrics)
    if champion and model.link:
        checks += checks_against(champion, champion_metrics, model, metrics, data.held_out)
    return checks


@retried
def register(
    registry: Registry, lineage: Lineage, evaluation: Evaluation, tags: dict[str, str]
) -> Version:
    """The data goes to the DVC remote first, so that no version lacks it."""
    versioning.push(registry.workspace, lineage.data_hash)
    with TemporaryDirectory() as folder:
        artifacts = Path(folder, "artifacts")
        evaluation.save(artifacts)
        for name in TABLES:
            write_table(getattr(evaluation.model, name), artifacts / f"{name}.csv")
        (artifacts / "findings.txt").write_text(
            "".join(f"{f}\n" for f in evaluation.findings), "utf-8"
        )
        version = registry.register(
            evaluation.model, evaluation.metrics, lineage.tags() | tags, artifacts
        )
    return registry.settle(version.number)


def publish(summary: list[str]) -> None:
    """Put the summary on the Prefect run, indented so that Markdown leaves names as text."""
    create_markdown_artifact(
        "".join(f"    {line}\n" for text in summary for line in text.splitlines()),
        key="ml2p-summary",
    )
