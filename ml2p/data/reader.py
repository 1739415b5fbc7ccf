"""The one reader of responses."""

import hashlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress

import numpy as np
import polars as pl

from ml2p.config import Config
from ml2p.data import tables
from ml2p.data.buckets import by_person
from ml2p.data.compact import Packer, Part
from ml2p.data.files import File, locate
from ml2p.data.names import clean
from ml2p.data.rows import Normaliser
from ml2p.data.tables import Table
from ml2p.errors import Findings, InputError
from ml2p.ticker import Ticker
from ml2p.vae.answers import HIGHEST_SCORE

IN_MEMORY = "the responses"


class Reader:
    """Streams responses as parts that hold whole persons. Problems go to `findings`.

    Of the columns that the settings name, those of `optional` roles may be absent, and those of
    `skipped` roles are not read. Scores above `highest` are errors.
    """

    def __init__(
        self,
        items: Sequence[str],
        config: Config,
        findings: Findings,
        optional: Collection[str] = (),
        skipped: Collection[str] = (),
        highest: int | None = None,
    ) -> None:
        self.items, self.config, self.findings = items, config, findings
        self.highest = highest or (HIGHEST_SCORE if config.model.family == "graded" else 1)
        self._rows = Normaliser(items, config.data, findings, optional, skipped, self.highest)
        self.notes = self._rows.notes

    def parts(self, responses: Table, recent: int | None = None) -> Iterator[Part]:
        """From all the responses, or from the last `recent` files by name."""
        if tables.is_path(responses):
            yield from self.parts_of(self.last(locate(responses, self.findings), recent))
        else:
            yield from self.packed([list(self._from_memory(responses))])
            self.report()

    def last(self, files: list[File], recent: int | None) -> list[File]:
        if recent and len(files) > recent:
            self.findings.add("note", f"read the last {recent:,} of {len(files):,} files")
        return files[-(recent or 0) :]

    def parts_of(self, files: list[File]) -> Iterator[Part]:
        expected = sum(tables.outline(file).size for file in files)
        yield from self.packed(by_person(self.rows(files, range(len(files))), expected))
        self.report()

    def has_ids(self, columns: Sequence[str]) -> bool:
        with suppress(InputError):  # reading the file will say what is wrong
            return self._rows.has_ids(list(map(clean, columns)), "")
        return False

    def rows(self, files: list[File], numbers: range, first: int = 0) -> Iterator[pl.DataFrame]:
        """The first half of reading: some of the files as rows, numbered from `first`."""
        self._rows.is_one_table, self._rows.next_row = len(files) == 1, first
        ticker, originals = Ticker(), dict[bytes, str]()
        for number in numbers:
            try:
                for batch in self._batches(files[number], originals):
                    ticker(f"reading file {number + 1:,} of {len(files):,}")
                    yield self._rows.convert(batch, files[number].name, number)
            except InputError as error:
                self.findings.add("error", str(error))

    def packed(self, groups: Iterable[list[pl.DataFrame]]) -> Iterator[Part]:
        """The second half: from groups of rows, each with all of its persons' rows."""
        packer = Packer(self.items, self.config.data.repeats, self.notes)
        for group in groups:
            yield from packer.pack([frame for frame in group if frame.height])

    def report(self) -> None:
        self.notes.report(self.config, self.highest, self.findings)

    def as_given(self, table: pl.DataFrame) -> pl.DataFrame:
        """A table by person in the input's order, with ids of the input's type."""
        types = self.notes.id_types
        if all(dtype is None or dtype.is_integer() for dtype in types):
            table = table.cast(
                {"person": next(iter(types)) or pl.Int64 if len(types) == 1 else pl.Int64}
            )
        return table.sort("order").drop("order")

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

    def _batches(self, file: File, originals: dict[bytes, str]) -> Iterator[pl.DataFrame]:
        """With the columns that its folders stand for. Without ids, a copy of a file has none."""
        for count, batch in enumerate(tables.batches(file, self._rows.known, self.findings)):
            folders = {k: v for k, v in file.partitions.items() if k not in batch}
            batch = batch.with_columns(pl.lit(v, pl.String).alias(k) for k, v in folders.items())
            may_be_copy = count == 0 and not self._rows.is_one_table
            if may_be_copy and not self._rows.has_ids(batch.columns, file.name):
                with file.open() as stream:
                    digest = hashlib.file_digest(stream, "sha256").digest()
                if (original := originals.setdefault(digest, file.name)) != file.name:
                    note = f"{file.name} is a copy of {original}, and counted once"
                    self.findings.add("note", note)
                    return
            yield batch
