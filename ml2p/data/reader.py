"""The one reader of responses."""

import hashlib
from collections.abc import Collection, Iterator, Sequence

import numpy as np
import polars as pl

from ml2p.config import DataSettings
from ml2p.data import tables
from ml2p.data.buckets import by_person
from ml2p.data.compact import Packer, Part
from ml2p.data.files import File, locate
from ml2p.data.rows import Normaliser
from ml2p.data.tables import Table
from ml2p.errors import Findings, InputError
from ml2p.ticker import Ticker

IN_MEMORY = "the responses"


class Reader:
    """Streams responses as parts that hold whole persons. Problems go to `findings`."""

    def __init__(
        self,
        items: Sequence[str],
        settings: DataSettings,
        findings: Findings,
        optional: Collection[str] = (),
    ) -> None:
        self.items, self.findings = items, findings
        self._rows = Normaliser(items, settings, findings, optional)

    def parts(self, responses: Table, recent: int | None = None) -> Iterator[Part]:
        """From all the responses, or from the last `recent` files by name."""
        if tables.is_path(responses):
            files = locate(responses, self.findings)
            if recent and len(files) > recent:
                self.findings.add("note", f"read the last {recent:,} of {len(files):,} files")
                files = files[-recent:]
            groups = by_person(self._from_files(files), sum(map(tables.estimated_bytes, files)))
        else:
            groups = by_person(self._from_memory(responses), 0)
        packer = Packer(self._rows)
        for group in groups:
            yield from packer.pack([frame for frame in group if frame.height])
        self._rows.report()
        packer.report()

    def as_given(self, table: pl.DataFrame) -> pl.DataFrame:
        """A table by person in the input's order, with ids of the input's type."""
        types = self._rows.id_types
        if all(dtype is None or dtype.is_integer() for dtype in types):
            table = table.cast(
                {"person": next(iter(types)) or pl.Int64 if len(types) == 1 else pl.Int64}
            )
        return table.sort("order").drop(
            ["order"] if self._rows.has_occasions else ["order", "occasion"]
        )

    def _from_memory(self, responses: Table) -> Iterator[pl.DataFrame]:
        if tables.is_frame(responses):
            frame = tables.as_frame(responses)
        else:
            array = (
                np.ma.filled(np.ma.asarray(responses, float), np.nan)
                if np.ma.isMaskedArray(responses)
                else tables.as_array(responses)
            )
            if array.ndim != 2 or array.shape[1] != len(self.items):
                raise InputError(
                    f"an array of responses needs a row a person and a column for each of the "
                    f"{len(self.items)} items, not the shape {array.shape}"
                )
            array = array.astype(str) if array.dtype == object else array
            frame = pl.DataFrame(array, list(self.items), orient="row")
        for batch in frame.iter_slices(tables.batch_rows(frame.width)):
            yield self._rows.convert(batch, IN_MEMORY)

    def _from_files(self, files: list[File]) -> Iterator[pl.DataFrame]:
        self._rows.is_one_table = len(files) == 1
        ticker = Ticker()
        digests: dict[bytes, str] = {}
        for number, file in enumerate(files, 1):
            try:
                for count, batch in enumerate(
                    tables.batches(file, self._rows.known, self.findings)
                ):
                    ticker(f"reading file {number:,} of {len(files):,}")
                    folders = {
                        k: pl.lit(v, pl.String)
                        for k, v in file.partitions.items()
                        if k not in batch
                    }
                    if (
                        count == 0
                        and len(files) > 1
                        and not self._rows.has_ids(batch.columns + list(folders), file.name)
                    ):
                        original = digests.setdefault(_digest(file), file.name)
                        if original != file.name:
                            self.findings.add(
                                "note", f"{file.name} is a copy of {original}, and counted once"
                            )
                            break
                    yield self._rows.convert(batch.with_columns(**folders), file.name)
            except InputError as error:
                self.findings.add("error", str(error))


def _digest(file: File) -> bytes:
    with file.open() as stream:
        return hashlib.file_digest(stream, "sha256").digest()
