"""Regrouping rows by person, through a folder when they do not fit in memory."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import polars as pl

if TYPE_CHECKING:
    from upath import UPath

BUCKET_BYTES = 64_000_000


@dataclass(frozen=True)
class Buckets:
    """Groups of rows that fit in memory, each with all of its persons' rows."""

    folder: "Path | UPath"
    expected_bytes: int

    def __len__(self) -> int:
        return max(1, -(-self.expected_bytes // BUCKET_BYTES))

    def write(self, batches: Iterable[pl.DataFrame], writer: int = 0) -> list[tuple[int, str]]:
        """Returns each file's bucket and name. Several writers may work at once."""
        self.folder.mkdir(parents=True, exist_ok=True)
        written = []
        for number, frame in enumerate(_large_frames(batches)):
            keyed = frame.with_columns(bucket=(pl.col("person").hash() % len(self)).cast(pl.Int32))
            by_bucket = keyed.partition_by("bucket", as_dict=True, include_key=False)
            for (bucket,), rows in by_bucket.items():
                written.append((bucket, name := f"{bucket}-{writer}-{number}"))
                content = rows.write_ipc(None, compat_level=pl.CompatLevel.oldest())
                (self.folder / name).write_bytes(content.getvalue())
        return written

    def read(self, written: Iterable[tuple[int, str]]) -> Iterator[list[pl.DataFrame]]:
        names: dict[int, list[str]] = {}
        for bucket, name in written:
            names.setdefault(bucket, []).append(name)
        for bucket in sorted(names):
            yield [pl.read_ipc((self.folder / name).read_bytes()) for name in names[bucket]]


def by_person(batches: Iterable[pl.DataFrame], expected_bytes: int) -> Iterator[list[pl.DataFrame]]:
    if expected_bytes <= BUCKET_BYTES:
        yield list(batches)
        return
    with TemporaryDirectory(prefix="ml2p-") as folder:
        buckets = Buckets(Path(folder), expected_bytes)
        yield from buckets.read(buckets.write(batches))


def _large_frames(batches: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Batches with the same columns, joined so that few files are written."""
    waiting: dict[tuple[str, ...], list[pl.DataFrame]] = {}
    sizes: dict[tuple[str, ...], float] = {}
    for batch in batches:
        form = tuple(batch.columns)
        waiting.setdefault(form, []).append(batch)
        sizes[form] = sizes.get(form, 0) + batch.estimated_size()
        if sizes[form] > BUCKET_BYTES:
            del sizes[form]
            yield pl.concat(waiting.pop(form))
    yield from map(pl.concat, waiting.values())
