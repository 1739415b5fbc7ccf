"""The registry: versions, their verdicts, and who is champion.

A version is created in one call, with all its tags. Its aliases follow in `settle`, which can be
repeated, so a run that is killed at any point leaves nothing that the next run cannot finish.
"""

import getpass
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import mlflow
from filelock import FileLock
from mlflow.entities import Metric

from ml2p.errors import InputError
from ml2p.model import Model
from ml2p.pipeline import packaging, store
from ml2p.pipeline.workspace import Workspace
from ml2p.storage import load


@dataclass(frozen=True)
class Version:
    number: int
    run_id: str
    created: datetime
    tags: Mapping[str, str]

    @property
    def checks(self) -> dict[str, str]:
        return {
            k.removeprefix("check."): v
            for k, v in sorted(self.tags.items())
            if k.startswith("check.")
        }


class Registry:
    def __init__(self, name: str, workspace: Workspace) -> None:
        self.name, self.workspace, self.uri = name, workspace, store.connect(workspace)
        self._lock = FileLock(workspace.state("locks") / "registry")
        with self._lock:  # the first client makes the database
            self._client = mlflow.MlflowClient()
            self.aliases()

    def versions(self) -> list[Version]:
        """From the oldest to the newest."""
        found = mlflow.search_model_versions(filter_string=f"name = '{self.name}'")
        versions = (
            Version(
                int(v.version),
                v.run_id or "",
                datetime.fromtimestamp(v.creation_timestamp / 1000, UTC),
                v.tags,
            )
            for v in found
        )
        return sorted(versions, key=lambda version: version.number)

    def version(self, number: int) -> Version:
        for version in self.versions():
            if version.number == number:
                return version
        raise InputError(f"model {self.name} has no version {number}. See `ml2p versions`")

    def aliases(self) -> dict[str, int]:
        if not self._exists():
            return {}
        return {
            alias: int(n)
            for alias, n in self._client.get_registered_model(self.name).aliases.items()
        }

    def champion(self) -> Version | None:
        number = self.aliases().get("champion")
        return self.version(number) if number else None

    def model_uri(self, number: int) -> str:
        return f"models:/{self.name}/{number}"

    def load(self, version: Version) -> Model:
        return load(self.model_uri(version.number))

    def metrics(self, version: Version) -> dict[str, float]:
        return self._client.get_run(version.run_id).data.metrics

    def made_from(self, fingerprint: str) -> Version | None:
        return next((v for v in self.versions() if v.tags.get("fingerprint") == fingerprint), None)

    def register(
        self, model: Model, metrics: Mapping[str, float], tags: Mapping[str, str], artifacts: Path
    ) -> Version:
        """Log a run and make it a version, unless that was done before."""
        if done := self.made_from(tags["fingerprint"]):
            return done
        experiment = self._experiment()
        unfinished = f"status = 'RUNNING' and tags.fingerprint = '{tags['fingerprint']}'"
        for killed in self._client.search_runs([experiment], unfinished):
            self._client.set_terminated(killed.info.run_id, "KILLED")
        with mlflow.start_run(experiment_id=experiment, tags=dict(tags)) as run:
            mlflow.log_params(model.config.flat())
            convergence, now = model.estimate.convergence, run.info.start_time
            logged = [Metric(_metric_name(name), value, now, 0) for name, value in metrics.items()]
            logged += [
                Metric(convergence.measure, x, now, step)
                for step, x in enumerate(convergence.curve, 1)
                if math.isfinite(x)
            ]
            self._client.log_batch(run.info.run_id, logged)
            mlflow.log_artifacts(str(artifacts))
            info = packaging.log_model(model)
        if not self._exists():
            self._client.create_registered_model(self.name)
        created = self._client.create_model_version(
            self.name, info.model_uri, run.info.run_id, dict(tags), model_id=info.model_id
        )
        return self.version(int(created.version))

    def settle(self, number: int) -> Version:
        """Make a new version the challenger, and the champion if its checks allow."""
        with self._lock:
            version, champion = self.version(number), self.champion()
            if "verdict" in version.tags:
                return version
            if champion and champion.number != number:
                rival = f"FAIL: version {champion.number}"
                if champion.tags.get("pinned") == "true":
                    self._tag(number, {"check.rollback": f"{rival} was rolled back to, and stays"})
                elif str(champion.number) != version.tags["compared_with"]:
                    self._tag(number, {"check.champion": f"{rival} became champion meanwhile"})
            passed = all(check.startswith("pass") for check in self.version(number).checks.values())
            self._set_alias("challenger", number)
            if passed:
                self._crown(number, {})
            self._tag(number, {"verdict": "promoted" if passed else "held"})
            return self.version(number)

    def promote(self, number: int, reason: str) -> None:
        """Override the gate, and end the pause that a rollback began."""
        with self._lock:
            self.version(number)
            self._crown(number, _signed("promoted", reason) | {"verdict": "promoted by hand"})

    def rollback(self, reason: str) -> int:
        """Restore the previous champion, and pause automatic promotion."""
        with self._lock:
            champion = self.champion()
            if champion is None or not champion.tags.get("replaced"):
                raise InputError("there is no earlier champion to go back to")
            previous = self.version(int(champion.tags["replaced"])).number
            self._tag(previous, {"pinned": "true", "verdict": "restored"})
            self._set_alias("champion", previous)
            self._tag(
                champion.number,
                _signed("rolled_back", reason) | {"verdict": "rolled back", "replaced": ""},
            )
            return previous

    def _crown(self, number: int, tags: dict[str, str]) -> None:
        current = self.aliases().get("champion")
        replaced = {} if current == number else {"replaced": str(current or "")}
        self._tag(number, tags | replaced | {"pinned": "false"})
        self._set_alias("champion", number)

    def _tag(self, number: int, tags: Mapping[str, str]) -> None:
        for key, value in tags.items():
            self._client.set_model_version_tag(self.name, str(number), key, value)

    def _set_alias(self, alias: str, number: int) -> None:
        self._client.set_registered_model_alias(self.name, alias, str(number))

    def _exists(self) -> bool:
        return bool(self._client.search_registered_models(f"name = '{self.name}'"))

    def _experiment(self) -> str:
        if experiment := self._client.get_experiment_by_name(self.name):
            return experiment.experiment_id
        if self.uri.startswith(("http", "databricks")):  # a server has its own artifact store
            return self._client.create_experiment(self.name)
        return self._client.create_experiment(
            self.name, (self.workspace.state("mlflow") / "artifacts").as_uri()
        )


def _signed(action: str, reason: str) -> dict[str, str]:
    when = datetime.now(UTC).isoformat(timespec="seconds")
    return {f"{action}_by": getpass.getuser(), f"{action}_at": when, f"{action}_reason": reason}


def _metric_name(name: str) -> str:
    """MLflow allows few characters, and a skill's name may have any."""
    return re.sub(r"[^\w. -]", "_", name)[:250]
