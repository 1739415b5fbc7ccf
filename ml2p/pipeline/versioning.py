"""DVC: versions of a workspace's `data/` folder."""

import logging
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path

from dvc.exceptions import DvcException
from dvc.repo import Repo
from dvc_data.hashfile.hash_info import HashInfo
from dvc_data.hashfile.tree import Tree
from filelock import FileLock
from upath import UPath

from ml2p.errors import InputError
from ml2p.pipeline import stored_versions
from ml2p.pipeline.version_files import VersionFiles, object_path
from ml2p.pipeline.workspace import Workspace


def start(workspace: Workspace) -> None:
    """Put a new workspace's data under DVC."""
    if workspace.is_stored:
        return stored_versions.start(workspace.home)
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
    if workspace.is_stored:
        return stored_versions.snapshot(workspace.home)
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


def files(workspace: Workspace, data_hash: str) -> VersionFiles:
    """That version, from DVC's cache. What is not there is fetched from its remote."""
    if workspace.is_stored:
        return stored_versions.files(workspace.home, data_hash)
    with _repo(workspace) as repo:
        cache, version = repo.cache.local, HashInfo("md5", data_hash)
        _fetch(repo, [version])
        hashes = {"/".join(["data", *key]): info for key, _, info in Tree.load(cache, version)}
        _fetch(repo, list(hashes.values()))
        objects = UPath(Path(cache.path).resolve())
    sizes = {
        info.value: object_path(objects, info.value).stat().st_size for info in hashes.values()
    }
    return VersionFiles(objects, {n: (info.value, sizes[info.value]) for n, info in hashes.items()})


def push(workspace: Workspace, data_hash: str) -> None:
    """Send a version to the default remote, if there is one."""
    if workspace.is_stored:
        return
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
