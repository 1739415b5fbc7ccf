"""A workspace: settings, versioned data, and the embedded services' state."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import BaseFileLock, FileLock

from ml2p.errors import InputError

FORMAT = 1  # of the state folder
CONFIG = "conf/pipeline.yaml"


@dataclass(frozen=True)
class Workspace:
    root: Path

    @classmethod
    def find(cls) -> "Workspace":
        """The workspace that holds the current folder."""
        for folder in Path.cwd(), *Path.cwd().parents:
            if (folder / CONFIG).is_file():
                return cls(folder)
        raise InputError(
            f"this is not a workspace: no {CONFIG} is here or above. Try `ml2p init DIR`"
        )

    @property
    def config(self) -> Path:
        return self.root / CONFIG

    def state(self, name: str) -> Path:
        """A folder for one kind of state, which only its owner can read."""
        state = self.root / ".ml2p"
        state.mkdir(mode=0o700, exist_ok=True)
        marker = state / "workspace.json"
        if not marker.exists():
            (state / ".gitignore").write_text("*\n")
            (draft := state / f"workspace.{os.getpid()}").write_text(json.dumps({"format": FORMAT}))
            draft.replace(marker)
        if json.loads(marker.read_text())["format"] > FORMAT:
            raise InputError(f"{self.root} was last used by a newer ml2p. Upgrade")
        (state / name).mkdir(exist_ok=True)
        return state / name

    def one_run_at_a_time(self) -> BaseFileLock:
        """A lock that the system releases if its holder is killed."""
        return FileLock(self.state("locks") / "run")

    @contextmanager
    def scratch(self, key: str) -> Iterator[tuple[Path, Path]]:
        """An empty folder for a run, and one for its checkpoints.

        Checkpoints outlive a run that fails, for the next run with the same key to resume from.
        """
        runs = self.state("runs")
        for left in runs.iterdir():
            if left.name != key:
                shutil.rmtree(left)
        with TemporaryDirectory(dir=runs) as folder:
            yield Path(folder), runs / key
        shutil.rmtree(runs / key, ignore_errors=True)


def tracking_uri(workspace: Workspace) -> str:
    """`MLFLOW_TRACKING_URI`, or else the workspace's own database."""
    if uri := os.environ.get("MLFLOW_TRACKING_URI"):
        return uri
    return f"sqlite:///{workspace.state('mlflow') / 'mlflow.db'}"
