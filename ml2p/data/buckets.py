"""Regrouping rows by person, through the disk when they do not fit in memory."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

BUCKET_BYTES = 64_000_000


def by_person(batches: Iterable[pl.DataFrame], expected_bytes: int) -> Iterator[list[pl.DataFrame]]:
    """The same rows in groups that fit in memory, each with all of its persons' rows."""
    buckets = -(-expected_bytes // BUCKET_BYTES)
    if buckets <= 1:
        yield list(batches)
        return
    with TemporaryDirectory(prefix="ml2p-") as folder:
        files: dict[int, list[Path]] = {}
        for number, frame in enumerate(_large_frames(batches)):
            keyed = frame.with_columns(bucket=pl.col("person").hash() % buckets)
            for (bucket,), rows in keyed.partition_by(
                "bucket", as_dict=True, include_key=False
            ).items():
                files.setdefault(bucket, []).append(Path(folder, f"{bucket}-{number}"))
                rows.write_ipc(files[bucket][-1], compat_level=pl.CompatLevel.oldest())
        for bucket in sorted(files):
            yield [pl.read_ipc(file.read_bytes()) for file in files[bucket]]


def _large_frames(batches: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Batches of one form, wide or long, joined so that few files are written."""
    waiting: dict[int, list[pl.DataFrame]] = {}
    sizes: dict[int, float] = {}
    for batch in batches:
        form = batch.width
        waiting.setdefault(form, []).append(batch)
        sizes[form] = sizes.get(form, 0) + batch.estimated_size()
        if sizes[form] > BUCKET_BYTES:
            del sizes[form]
            yield pl.concat(waiting.pop(form))
    yield from map(pl.concat, waiting.values())
