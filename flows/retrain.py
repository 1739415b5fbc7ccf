"""The pipeline: response shards in, a registered model out."""

from typing import Any

from prefect import flow
from prefect.events import emit_event
from prefect.states import Completed, State

from ml2p.config import configure
from ml2p.evaluation.verdict import summary_lines
from ml2p.pipeline.cluster import Cluster
from ml2p.pipeline.lineage import Lineage
from ml2p.pipeline.outcome import Outcome
from ml2p.pipeline.workspace import Workspace

from . import tasks


@flow(name="ml2p", persist_result=False)
def retrain(
    root: str, config_file: str | None = None, overrides: dict[str, Any] | None = None
) -> State:
    """`root` is the workspace. Ends as Promoted, Held or Skipped, holding the `Outcome`."""
    workspace = Workspace.at(root)
    config = configure(workspace.settings(), config_file, overrides)
    with workspace.one_run_at_a_time():
        lineage = Lineage(tasks.snapshot(workspace), config)
        registry, same, current = tasks.look_up(workspace, lineage)
        if same:
            return Completed(name="Skipped", data=Outcome.of(registry, same, skipped=True))
        champion, champion_metrics = tasks.fetch(registry, current) if current else (None, {})
        compared_with = str(current.number) if current else ""

        with (
            workspace.checkpoints(f"{lineage.fingerprint}-{compared_with}") as checkpoints,
            workspace.scratch() as scratch,
            Cluster(config.train) as cluster,
        ):
            data = tasks.validate(workspace, lineage, scratch, cluster)
            start = tasks.estimate_covariance(data, config, champion, cluster)
            model, workers = tasks.train(data, start, config, cluster, checkpoints)
            model, checks = (
                tasks.link_to_champion(model, champion, data) if champion else (model, [])
            )
            evaluation = tasks.evaluate(model, data, cluster)
            checks += tasks.check(evaluation, data, champion, champion_metrics, cluster)

            tags = {f"check.{check.name}": str(check) for check in checks}
            tags |= {
                "compared_with": compared_with,
                "linked_to": compared_with if model.link else "",
                "workers": str(workers),
            }
            version = tasks.register(registry, lineage, evaluation, tags)

    outcome = Outcome.of(registry, version, summary_lines(evaluation))
    tasks.publish(outcome.summary)
    if outcome.promoted:
        return Completed(name="Promoted", data=outcome)
    emit_event(
        "ml2p.version.held",
        {"prefect.resource.id": f"ml2p.model.{registry.name}"},
        payload=outcome.record(),
    )
    return Completed(name="Held", data=outcome, message=outcome.summary[-1])
