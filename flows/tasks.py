"""The flow's tasks. Those that reach a store are retried; bad data never is."""

import logging
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, ParamSpec, TypeVar

from prefect import Task, get_run_logger, task
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE
from upath import UPath

from ml2p.errors import InputError
from ml2p.evaluation.summary import Evaluation
from ml2p.linking import LinkError, link
from ml2p.model import Model
from ml2p.outputs import write_table
from ml2p.pipeline import steps, versioning
from ml2p.pipeline.cluster import Cluster
from ml2p.pipeline.lineage import Lineage
from ml2p.pipeline.preparation import Dataset, prepare
from ml2p.pipeline.privacy import without_credentials
from ml2p.pipeline.registry import Registry, Version
from ml2p.pipeline.version_files import TornFileError
from ml2p.pipeline.workspace import Workspace
from ml2p.promotion import Check
from ml2p.storage import TABLES

Inputs = ParamSpec("Inputs")
Result = TypeVar("Result")


def _is_transient(task: Any, run: Any, state: Any) -> bool:
    return not isinstance(state.data, InputError | TornFileError)


def _announce(task: Any, run: Any, state: Any) -> None:
    logging.getLogger("ml2p").info("... %s", task.name.replace("_", " "))


def step(function: Callable[Inputs, Result]) -> Task[Inputs, Result]:
    """Prefect caches nothing: a whole run is skipped by its fingerprint, which goes by content."""
    plain = task(cache_policy=NO_CACHE, persist_result=False, on_running=[_announce])
    return plain(without_credentials()(function))


def retried(function: Callable[Inputs, Result]) -> Task[Inputs, Result]:
    return step(function).with_options(
        retries=4, retry_delay_seconds=[1, 5, 20, 60], retry_condition_fn=_is_transient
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


@retried
def validate(workspace: Workspace, lineage: Lineage, scratch: UPath, cluster: Cluster) -> Dataset:
    data = prepare(versioning.files(workspace, lineage.data_hash), lineage.config, scratch, cluster)
    for finding in data.findings:
        (get_run_logger().warning if finding.level == "warning" else get_run_logger().info)(
            finding.message
        )
    return data


estimate_covariance = step(steps.estimate_covariance)
train = step(steps.train)


@step
def link_to_champion(model: Model, champion: Model, data: Dataset) -> tuple[Model, list[Check]]:
    try:
        return link(model, champion, data.findings.unused), []
    except LinkError as error:
        return model, [Check("link", False, str(error))]


evaluate = step(steps.evaluate)
check = step(steps.check)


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
