"""Versions of a workspace that lies in a store, in DVC's own layout.

`dvc add` would first need all of `data/` on this machine. Here only new files are read.
"""

import hashlib
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from tempfile import TemporaryFile

from dvc_data.hashfile.hash_info import HashInfo
from dvc_data.hashfile.tree import Tree
from ruamel.yaml import YAML
from upath import UPath

from ml2p.data.files import files_under
from ml2p.errors import InputError
from ml2p.pipeline.version_files import VersionFiles, object_path
from ml2p.pipeline.workspace import FORMAT, check_format

REMOTE = "dvc"  # the workspace's DVC remote, within it
SEEN = ".ml2p/workspace.json"  # with the hash of each file seen, by its name and ETag
TRANSFERS = 8


def start(home: UPath) -> None:
    settings = "[core]\nremote = store\nno_scm = true\nanalytics = false\ncheck_update = false\n"
    (home / ".dvc/config").write_text(f"{settings}['remote \"store\"']\nurl = {home / REMOTE}\n")
    snapshot(home)


def snapshot(home: UPath) -> str:
    record = json.loads((home / SEEN).read_bytes()) if (home / SEEN).exists() else {}
    check_format(record.get("format", FORMAT), home)
    data, objects, known = home / "data", _objects(home), record.get("hashes", {})
    stamps = {
        path.removeprefix(f"{data.path}/"): f"{path} {info['ETag']}"
        for path, info in files_under(home.fs, data.path).items()
    }
    if not stamps:
        raise InputError(f"{data} holds no file")
    sizes = _sizes(objects)

    def hashed(name: str) -> str:
        md5 = known.get(stamps[name])
        return md5 if md5 in sizes else _add(data / name, objects)

    with ThreadPoolExecutor(TRANSFERS) as pool:
        hashes = dict(zip(stamps, pool.map(hashed, stamps), strict=True))
    tree = Tree()
    for name, md5 in hashes.items():
        tree.add(tuple(name.split("/")), None, HashInfo("md5", md5))
    tree.digest()
    object_path(objects, tree.oid).write_bytes(tree.as_bytes())
    with (home / "data.dvc").open("wb") as stream:
        out = {"md5": tree.oid, "nfiles": len(hashes), "hash": "md5", "path": "data"}
        YAML().dump({"outs": [out]}, stream)
    seen = {stamps[name]: md5 for name, md5 in hashes.items()}
    (home / SEEN).write_text(json.dumps({"format": FORMAT, "hashes": seen}))
    return tree.oid


def files(home: UPath, data_hash: str) -> VersionFiles:
    objects, sizes = _objects(home), _sizes(_objects(home))
    try:
        tree = Tree.from_list(json.loads(object_path(objects, data_hash).read_bytes()))
        hashes = {"/".join(["data", *key]): info.value for key, _, info in tree}
        return VersionFiles(objects, {name: (md5, sizes[md5]) for name, md5 in hashes.items()})
    except (FileNotFoundError, KeyError):
        raise InputError(f"not all of version {data_hash} is in {home / REMOTE}") from None


def _objects(home: UPath) -> UPath:
    return home / REMOTE / "files" / "md5"


def _sizes(objects: UPath) -> dict[str, int]:
    found = files_under(objects.fs, objects.path)
    return {"".join(path.split("/")[-2:]): info["size"] for path, info in found.items()}


def _add(file: UPath, objects: UPath) -> str:
    """The bytes that are stored are those that were hashed, even if the file is being replaced."""
    with file.open("rb") as source, TemporaryFile() as copy:
        shutil.copyfileobj(source, copy)
        copy.seek(0)
        md5 = hashlib.file_digest(copy, "md5").hexdigest()
        copy.seek(0)
        with object_path(objects, md5).open("wb") as target:
            shutil.copyfileobj(copy, target)
    return md5
