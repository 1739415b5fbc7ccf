"""One version of `data/`, as files that any machine can read from DVC's objects."""

import hashlib
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any

from fsspec import AbstractFileSystem
from upath import UPath


class TornFileError(OSError):
    """An object is not what its hash says, as when its file was still being written."""


def object_path(objects: UPath, md5: str) -> UPath:
    return objects / md5[:2] / md5[2:]


class VersionFiles(AbstractFileSystem):
    """Read-only. `entries` has each file's hash and size, by its path in the workspace."""

    cachable = False

    def __init__(self, objects: UPath, entries: Mapping[str, tuple[str, int]]) -> None:
        super().__init__()
        self._objects, self._entries = objects, entries
        self._folders: dict[str, dict[str, dict[str, Any]]] = {}
        for name, (_, size) in entries.items():
            info = {"name": name, "size": size, "type": "file"}
            for folder in (str(parent).removeprefix(".") for parent in PurePosixPath(name).parents):
                self._folders.setdefault(folder, {})[str(info["name"])] = info
                info = {"name": folder, "size": 0, "type": "directory"}

    def ls(self, path: str, detail: bool = True, **_: Any) -> list[Any]:
        if path not in self._folders:
            raise FileNotFoundError(path)
        return list(self._folders[path].values() if detail else self._folders[path])

    def _open(self, path: str, mode: str = "rb", **_: Any) -> Any:
        return object_path(self._objects, self._entries[path][0]).open("rb")

    def verify(self, path: str) -> None:
        """A bad object in a local cache is removed, so that the next snapshot adds it again."""
        with self.open(path) as stream:
            found, expected = hashlib.file_digest(stream, "md5").hexdigest(), self._entries[path][0]
        if found != expected:
            bad = object_path(self._objects, expected)
            remedy = f"Delete {bad}, and run again" if bad.protocol else "Run again"
            if not bad.protocol:
                bad.unlink()
            raise TornFileError(f"DVC's copy of {path} does not match its hash. {remedy}")
