"""A workspace: settings, versioned data, and the runs' state. It is a folder or an S3 prefix."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any
from uuid import uuid4

from filelock import BaseFileLock, FileLock
from upath import UPath

from ml2p.config import parsed
from ml2p.data.files import files_under
from ml2p.errors import InputError

FORMAT = 1  # of the state folder
CONFIG = "conf/pipeline.yaml"
ABANDONED = timedelta(days=7)  # after this, what a run left in a store is removed


@dataclass(frozen=True)
class Workspace:
    home: UPath

    @classmethod
    def at(cls, location: str | Path) -> "Workspace":
        if "://" not in (text := str(location)):
            return cls(UPath(Path(text).resolve()))
        if not text.startswith("s3://") or "@" in text.split("/")[2]:
            raise InputError("a workspace is a folder or s3://bucket/prefix, with no credentials")
        return cls(UPath(text, use_listings_cache=False))

    @classmethod
    def find(cls) -> "Workspace":
        """The one that `ML2P_WORKSPACE` names, or else the one that holds the current folder."""
        if location := os.environ.get("ML2P_WORKSPACE"):
            return cls.at(location)
        for folder in Path.cwd(), *Path.cwd().parents:
            if (folder / CONFIG).is_file():
                return cls.at(folder)
        raise InputError(
            f"this is not a workspace: no {CONFIG} is here or above. Try `ml2p init DIR`"
        )

    @property
    def is_stored(self) -> bool:
        return self.home.protocol == "s3"

    @property
    def root(self) -> Path:
        """The folder on this machine. For a workspace in a store, it holds nothing of value."""
        if self.is_stored:
            name = hashlib.sha256(str(self.home).encode()).hexdigest()[:16]
            return Path.home() / ".cache" / "ml2p" / name
        return Path(self.home.path)

    def settings(self) -> dict[str, Any]:
        if not (self.home / CONFIG).is_file():
            raise InputError(f"{self.home} is not a workspace: it has no {CONFIG}")
        return parsed((self.home / CONFIG).read_bytes(), str(self.home / CONFIG))

    def state(self, name: str) -> Path:
        """A folder on this machine for one kind of state, which only its owner can read."""
        state = self.root / ".ml2p"
        state.mkdir(mode=0o700, exist_ok=True, parents=True)
        marker = state / "workspace.json"
        if not marker.exists():
            (state / ".gitignore").write_text("*\n")
            (draft := state / f"workspace.{os.getpid()}").write_text(json.dumps({"format": FORMAT}))
            draft.replace(marker)
        check_format(json.loads(marker.read_text())["format"], self.home)
        (state / name).mkdir(exist_ok=True)
        return state / name

    def one_run_at_a_time(self) -> BaseFileLock:
        """On this machine: a lock that the system releases if its holder is killed."""
        return FileLock(self.state("locks") / "run")

    def _shared(self, name: str) -> UPath:
        return self.home / ".ml2p" / name if self.is_stored else UPath(self.state(name))

    @contextmanager
    def scratch(self, kind: str = "runs") -> Iterator[UPath]:
        """An empty folder that Ray's workers can reach."""
        folder = self._shared(kind) / uuid4().hex
        try:
            yield folder
        finally:
            remove(folder)

    @contextmanager
    def checkpoints(self, key: str) -> Iterator[UPath]:
        """A folder that outlives a run that fails, for the next with that key to resume from.

        What other runs left is removed; in a store, where they may still go on, once it is old.
        """
        runs = self._shared("runs")
        for left in runs.iterdir() if runs.exists() else ():
            if left.name != key and (not self.is_stored or _is_abandoned(left)):
                remove(left)
        yield runs / key
        remove(runs / key)


def _is_abandoned(folder: UPath) -> bool:
    files = files_under(folder.fs, folder.path).values()
    return all(datetime.now(UTC) - file["LastModified"] > ABANDONED for file in files)


def remove(folder: UPath) -> None:
    with suppress(FileNotFoundError):
        folder.fs.rm(folder.path, recursive=True)


def check_format(found: int, home: UPath) -> None:
    if found > FORMAT:
        raise InputError(f"{home} was last used by a newer ml2p. Upgrade")


def tracking_uri(workspace: Workspace) -> str:
    """`MLFLOW_TRACKING_URI`, or else the workspace's own database."""
    if uri := os.environ.get("MLFLOW_TRACKING_URI"):
        return uri
    if workspace.is_stored:
        raise InputError(f"{workspace.home} is in a store, so it needs MLFLOW_TRACKING_URI")
    return f"sqlite:///{workspace.state('mlflow') / 'mlflow.db'}"
