"""DVC: versions of a workspace's `data/` folder."""

import hashlib
import logging
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path

from dvc.exceptions import DvcException
from dvc.repo import Repo
from dvc_data.hashfile.hash_info import HashInfo
from dvc_data.hashfile.tree import Tree
from filelock import FileLock

from ml2p.errors import InputError
from ml2p.pipeline.workspace import Workspace


class TornFileError(OSError):
    """A cached file is not what its hash says, as when it was still being written."""


def start(workspace: Workspace) -> None:
    """Put a new workspace's data under DVC."""
    root = workspace.root
    if not (root / ".dvc").exists():
        logging.getLogger("dvc").setLevel(logging.ERROR)
        with (
            Repo.init(str(root), no_scm=not (root / ".git").exists()) as repo,
            repo.config.edit() as config,
        ):
            config["core"] |= {"analytics": False, "check_update": False}
    # Whether or not git is here yet, responses must never be committed to it.
    with (root / ".gitignore").open("a") as ignored:
        ignored.write("\n/data\n/.dvc/cache\n/.dvc/config.local\n/.dvc/tmp\n")
    snapshot(workspace)


@contextmanager
def _repo(workspace: Workspace) -> Iterator[Repo]:
    if not (workspace.root / ".dvc").is_dir():
        raise InputError(f"{workspace.root} has no .dvc folder. Make workspaces with `ml2p init`")
    logging.getLogger("dvc").setLevel(logging.ERROR)
    state = workspace.state("dvc")
    core = {"check_update": False, "site_cache_dir": str(state), "no_scm": True}
    with FileLock(state / "lock"), chdir(workspace.root), Repo(".", config={"core": core}) as repo:
        yield repo


def snapshot(workspace: Workspace) -> str:
    """Record `data/` as it is now, and return its hash. A fresh clone first pulls it."""
    with _repo(workspace) as repo:
        if not Path("data").exists():
            try:
                repo.pull(["data.dvc"])
            except DvcException as error:
                raise InputError(
                    f"there is no data/ folder, and DVC could not pull it: {error}"
                ) from None
        # Without relinking, DVC only reads the folder, so a shard that lands meanwhile is safe.
        (stage,) = repo.add("data", relink=False)
        return stage.outs[0].hash_info.value


def restore(workspace: Workspace, data_hash: str, folder: Path) -> None:
    """Make `folder/data` that version, as links into the cache, and verify every byte."""
    with _repo(workspace) as repo:
        cache, version = repo.cache.local, HashInfo("md5", data_hash)
        _fetch(repo, [version])
        entries = [(Path(*key), info) for key, _, info in Tree.load(cache, version)]
        _fetch(repo, [info for _, info in entries])
        for name, info in entries:
            cached, link = Path(cache.oid_to_path(info.value)).resolve(), folder / "data" / name
            with cached.open("rb") as stream:
                if hashlib.file_digest(stream, "md5").hexdigest() != info.value:
                    cached.unlink()
                    raise TornFileError(f"DVC's copy of data/{name} does not match its hash")
            link.parent.mkdir(parents=True, exist_ok=True)
            link.unlink(missing_ok=True)
            link.symlink_to(cached)


def push(workspace: Workspace, data_hash: str) -> None:
    """Send a version to the default remote, if there is one."""
    with _repo(workspace) as repo:
        if repo.config["core"].get("remote"):
            version = HashInfo("md5", data_hash)
            files = [info for _, _, info in Tree.load(repo.cache.local, version)]
            if failed := repo.cloud.push([version, *files]).failed:
                raise OSError(f"{len(failed)} files could not be pushed to the DVC remote")


def _fetch(repo: Repo, objects: list[HashInfo]) -> None:
    def absent() -> list[HashInfo]:
        return [info for info in objects if not repo.cache.local.exists(info.value)]

    if absent() and repo.config["core"].get("remote"):
        repo.cloud.pull(absent())
    if absent():
        raise InputError(f"{absent()[0].value} is in neither DVC's cache nor its remote")
