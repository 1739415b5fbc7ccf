"""Finding the files behind a path, folder, glob or `s3://` prefix."""

import re
from dataclasses import dataclass
from os import PathLike, fspath
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import unquote

from fsspec import AbstractFileSystem, url_to_fs

from ml2p.errors import Findings, InputError, counted, listed

FORMATS = {
    ".parquet": "parquet", ".pq": "parquet", ".parq": "parquet", "": "parquet",
    ".csv": "text", ".tsv": "text", ".tab": "text", ".txt": "text", ".xlsx": "workbook",
}  # fmt: skip


@dataclass(frozen=True)
class File:
    system: AbstractFileSystem
    path: str
    name: str  # for messages
    size: int

    @property
    def format(self) -> str | None:
        return FORMATS.get(PurePosixPath(self.path).suffix.lower())

    @property
    def partitions(self) -> dict[str, str | None]:
        """The columns that Hive-style folders (`key=value/`) stand for."""
        pairs = re.findall(r"([^/=]+)=([^/]*)/", self.name)
        return {k: None if v == "__HIVE_DEFAULT_PARTITION__" else unquote(v) for k, v in pairs}

    def open(self) -> Any:
        return self.system.open(self.path, "rb")


def files_under(system: AbstractFileSystem, folder: str) -> dict[str, dict[str, Any]]:
    """Each file's details, by path. Stores also list folders' markers, and emptied folders."""
    return {
        path: info
        for path, info in system.find(folder, detail=True).items()
        if info["type"] != "directory" and not path.endswith("/")
    }


def locate(
    source: str | PathLike[str], findings: Findings, within: AbstractFileSystem | None = None
) -> list[File]:
    """The tables at a location, in the order of their names, with numbers read as numbers."""
    system, root = (within, fspath(source)) if within else url_to_fs(fspath(source))
    if system.isfile(root):
        file = File(system, root, PurePosixPath(root).name, system.size(root))
        if file.format is None:
            raise InputError(
                f"{source}: cannot read this kind of file. Use Parquet, CSV, TSV or xlsx"
            )
        return [file]
    matches = [root] if system.isdir(root) else system.glob(root)
    base = root if system.isdir(root) else re.split(r"[*?\[]", root)[0].rpartition("/")[0]
    found = {p: info for match in matches for p, info in files_under(system, match).items()}
    files: list[File] = []
    others: list[File] = []
    for path in sorted(found, key=lambda p: re.sub(r"\d+", lambda n: n[0].zfill(20), p)):
        name = path.removeprefix(base).lstrip("/")
        if not re.search(r"(^|/)([._]|~\$)", name):  # hidden, `_SUCCESS`, Excel's locks
            file = File(system, path, name, found[path]["size"])
            is_prose = re.search(r"(?i)(^|/)(readme|licen[cs]e|notes)(\.txt)?$", name)
            (files if file.format and not is_prose else others).append(file)
    if others:
        names = listed(file.name for file in others)
        findings.add("warning", f"{counted(len(others), 'file')} not read, as not tables: {names}")
    if not files:
        raise InputError(f"{source}: no Parquet, CSV, TSV or xlsx file is there")
    return files
