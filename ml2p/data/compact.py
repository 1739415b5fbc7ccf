"""Packing rows into the compact form: one row a person, with repeats settled."""

import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
import torch
from numpy.typing import NDArray

from ml2p.data.rows import SPARSE, Normaliser, to_long
from ml2p.errors import counted, listed
from ml2p.vae.answers import MISSING, Answers

WHO = ["person", "occasion"]


class Part(NamedTuple):
    """Some whole persons."""

    persons: pl.DataFrame  # `person`, `occasion` and `order`, row for row with the answers
    answers: Answers


def person_keys(ids: pl.Series) -> torch.Tensor:
    """A hash of each id that is the same on every machine and in every version."""
    hashes = np.fromiter(map(zlib.crc32, ids.cast(pl.Binary).to_list()), np.int64, len(ids))
    return torch.from_numpy(hashes)


class Packer:
    """Packs group after group of rows, and counts the repeats."""

    def __init__(self, source: Normaliser) -> None:
        self.source, self.items = source, len(source.items)
        self._repeats: Counter[str] = Counter()
        self._conflicts: list[str] = []

    def pack(self, frames: Sequence[pl.DataFrame]) -> Iterator[Part]:
        wide = [frame for frame in frames if "answers" in frame.columns]
        long = [frame for frame in frames if "answers" not in frame.columns]
        if wide:
            rows = pl.concat(wide)
            again = rows["person"].is_duplicated()
            if long:
                again |= rows["person"].is_in(
                    pl.concat(f["person"] for f in long).unique().implode()
                )
            if again.any():
                merged, rows = rows.filter(again), rows.filter(~again)
                positions = np.arange(self.items, dtype=np.int32)
                long.append(
                    to_long(merged.drop("answers"), merged["answers"].to_numpy(), positions)
                )
            if rows.height:
                yield _part(rows.select(*WHO, "order"), rows["answers"].to_numpy(writable=True))
        if long:
            yield from self._from_long(pl.concat(long))

    def _from_long(self, rows: pl.DataFrame) -> Iterator[Part]:
        who = WHO if self.source.has_occasions else WHO[:1]  # one key is much faster than two
        rows = rows.with_columns(first=pl.col("order").min().over(who))
        persons = rows.filter(pl.col("first") == pl.col("order")).select(*WHO, "order")
        persons = persons.unique("order").sort("order")
        answers = rows.filter(pl.col("value") != MISSING)
        answers = answers.with_columns(cell=pl.col("first") * self.items + pl.col("item"))
        answers = answers.drop(WHO).sort("cell")
        same_as_next = (answers["cell"].diff(-1) == 0).fill_null(False)
        again = same_as_next | same_as_next.shift(fill_value=False)
        if again.any():
            settled = self._settled(answers.filter(again))
            answers = pl.concat([answers.filter(~again), settled]).sort("cell")
        starts = np.searchsorted(answers["first"].to_numpy(), persons["order"].to_numpy())
        counts = np.diff(starts, append=answers.height)
        item, value = answers["item"].to_numpy(), answers["value"].to_numpy()
        widths = _widths(counts, self.items)
        for width in np.unique(widths).tolist():
            chosen = np.flatnonzero(widths == width)
            row = np.repeat(np.arange(len(chosen)), counts[chosen])
            slot = np.arange(len(row)) - (counts[chosen].cumsum() - counts[chosen])[row]
            taken = starts[chosen][row] + slot
            values = np.full((len(chosen), width), MISSING, np.int8)
            if width == self.items:
                values[row, item[taken]] = value[taken]
                yield _part(persons[chosen], values)
            else:
                items = np.zeros(values.shape, np.int32)
                values[row, slot], items[row, slot] = value[taken], item[taken]
                yield _part(persons[chosen], values, torch.from_numpy(items))

    def _settled(self, rows: pl.DataFrame) -> pl.DataFrame:
        """One answer for each person and item that has several."""
        policy, time, value = self.source.settings.repeats, pl.col("time"), pl.col("value")
        timed = time.is_not_null().all().over("cell")
        rows = rows.with_columns(time=pl.when(timed).then(time).otherwise(0.0))
        chosen = rows.sort("time", "order", descending=policy == "last").unique(
            "cell", keep="first"
        )
        conflicting = rows.filter(value.n_unique().over("cell") > 1)
        tied = conflicting.filter(
            time == (time.max() if policy == "last" else time.min()).over("cell")
        )
        tied = tied.filter(value.n_unique().over("cell") > 1)
        cells, by_order = conflicting["cell"].n_unique(), tied["cell"].n_unique()
        self._repeats.update(
            identical=rows.height - conflicting.height - (chosen.height - cells),
            by_time=cells - by_order,
            by_order=by_order,
        )
        examples = (
            tied.group_by("first", "item").agg(pl.col("file").unique().sort()).sort("first", "item")
        )
        for _, item, files in examples.head(3 - len(self._conflicts)).rows():
            where = listed(self.source.files[file] for file in files)
            self._conflicts.append(f"item {self.source.items[item]} in {where}")
        return chosen

    def report(self) -> None:
        add, policy = self.source.findings.add, self.source.settings.repeats
        which = "last" if policy == "last" else "first"
        if count := self._repeats["identical"]:
            add("note", f"{counted(count, 'identical repeat')} of an answer counted once")
        if count := self._repeats["by_time"]:
            columns = listed(sorted(self.source.time_columns))
            add(
                "warning" if policy == "auto" else "note",
                f"{counted(count, 'conflicting repeat')}: kept the {which} by column {columns}",
            )
        if (count := self._repeats["by_order"]) and policy != "auto":
            add("note", f"{counted(count, 'conflicting repeat')}: kept the {which} by file order")
        elif count:
            add(
                "error",
                f"{counted(count, 'conflicting repeat')}: a person has both a right and a wrong "
                f"answer to an item, and no time puts them in order ({'; '.join(self._conflicts)})."
                " Name a column of numbers or ISO 8601 times with data.time, go by file order with "
                "data.repeats=first or last, or make each sitting its own row with data.occasion",
            )


def _widths(counts: NDArray[np.int64], items: int) -> NDArray[np.int64]:
    """Slots for each person: a few sizes, each under a fifth padding; or all the items."""
    steps = 2 ** np.maximum(np.log2(np.maximum(counts, 1)).astype(np.int64) - 2, 2)
    widths = -(-np.maximum(counts, 1) // steps) * steps
    return np.where(widths > SPARSE * items, items, widths)


def _part(
    persons: pl.DataFrame, values: NDArray[np.int8], items: torch.Tensor | None = None
) -> Part:
    return Part(persons, Answers(torch.from_numpy(values), person_keys(persons["person"]), items))
