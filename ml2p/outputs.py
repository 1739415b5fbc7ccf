"""Writing results so that nothing is lost, and so that names stay text."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from ml2p.data.names import FORMULA
from ml2p.errors import InputError, listed


@dataclass(frozen=True)
class Folder:
    """A kind of result folder."""

    marker: str  # a file that only this kind of result has
    patterns: Collection[str]  # its other files

    def check(self, path: str | PathLike[str]) -> None:
        """Refuse a place that holds anything but an earlier result of this kind."""
        path = Path(path)
        if path.is_file():
            raise InputError(f"{path} is a file. Give a new folder")
        ours = [self.marker, *self.patterns] if (path / self.marker).exists() else []
        earlier = {file for pattern in ours for file in path.glob(pattern)}
        files = (file for file in path.rglob("*") if not file.is_dir() and file.name != ".DS_Store")
        if others := list(islice((f.relative_to(path) for f in files if f not in earlier), 5)):
            raise InputError(
                f"{path} holds other files, such as {listed(others)}. Give a new folder"
            )

    @contextmanager
    def replacing(self, path: str | PathLike[str]) -> Iterator[Path]:
        """An empty folder to fill. It takes the place of `path` once it is complete."""
        self.check(path)
        path = Path(path).resolve()
        with _beside(path) as scratch:
            (scratch / "new").mkdir()
            yield scratch / "new"
            if path.exists():
                path.rename(scratch / "old")
            (scratch / "new").rename(path)


@contextmanager
def _beside(path: Path) -> Iterator[Path]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=path.parent, prefix=f".{path.name}-") as scratch:
        yield Path(scratch)


def check_table_path(path: Path) -> None:
    if path.suffix.lower() not in (".csv", ".parquet") or path.is_dir():
        raise InputError(f"{path}: give a file that ends in .parquet or .csv")


def check_scores_path(path: Path) -> None:
    """Refuse to write scores over anything but earlier scores."""
    check_table_path(path)
    if path.exists() and path.stat().st_size:
        scan = pl.scan_csv if path.suffix.lower() == ".csv" else pl.scan_parquet
        with suppress(pl.exceptions.PolarsError):
            if {"person", "answered"} <= set(scan(path, glob=False).collect_schema()):
                return
        raise InputError(f"{path} exists and does not hold scores. Give a new file")


def write_table(frame: pl.DataFrame, path: Path) -> None:
    """Write Parquet or CSV, by the extension. In CSV, a `'` keeps text from being a formula."""
    check_table_path(path)
    with _beside(path) as scratch:
        if path.suffix.lower() == ".parquet":
            frame.write_parquet(scratch / "new")
        else:
            names = pl.select(_guarded(pl.lit(pl.Series(frame.columns)))).to_series()
            frame = frame.with_columns(_guarded(pl.col(pl.String)))
            frame.rename(dict(zip(frame.columns, names, strict=True))).write_csv(scratch / "new")
        (scratch / "new").replace(path)


def _guarded(text: pl.Expr) -> pl.Expr:
    is_number = text.str.contains(r"^-\d+$")
    return pl.when(~is_number).then(text.str.replace(f"^({FORMULA})", "'$1")).otherwise(text)
