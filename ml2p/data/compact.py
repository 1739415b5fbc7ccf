"""Packing rows into the compact form: one row a person, with repeats settled."""

import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
import torch
from numpy.typing import NDArray

from ml2p.data.notes import MOST_GROUPS, Notes
from ml2p.data.rows import SPARSE, to_long
from ml2p.vae.answers import MISSING, Answers

WHO = "person", "occasion"
OPTIONAL = {"occasion": pl.String, "time": pl.Float64, "weight": pl.Float64, "group": pl.String}
SCORES = 32  # a power of two above the highest score


class Part(NamedTuple):
    """Some whole persons."""

    persons: pl.DataFrame  # `person`, any `occasion` and `order`, row for row with the answers
    answers: Answers


def person_keys(ids: list[bytes]) -> torch.Tensor:
    """A hash of each id that is the same on every machine and in every version."""
    return torch.from_numpy(np.fromiter(map(zlib.crc32, ids), np.int64, len(ids)))


class Packer:
    """Packs group after group of rows, and counts the repeats."""

    def __init__(self, items: Sequence[str], repeats: str, notes: Notes) -> None:
        self.names, self.items, self.repeats, self.notes = items, len(items), repeats, notes

    def pack(self, frames: Sequence[pl.DataFrame]) -> Iterator[Part]:
        wide = [frame for frame in frames if "answers" in frame.columns]
        long = [frame for frame in frames if "answers" not in frame.columns]
        if wide:
            rows = self._stacked(wide)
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
                yield self._part(rows, rows["answers"].to_numpy(writable=True))
        if long:
            yield from self._from_long(self._stacked(long))

    def _stacked(self, frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
        """With a column for each role that any file had."""
        had = {role: dtype for role, dtype in OPTIONAL.items() if self.notes.columns_for(role)}
        return pl.concat([*frames, pl.DataFrame(schema=had)], how="diagonal")

    def _from_long(self, rows: pl.DataFrame) -> Iterator[Part]:
        who = [name for name in WHO if name in rows]
        rows = rows.with_columns(first=pl.col("order").min().over(who))
        persons = rows.filter(pl.col("first") == pl.col("order")).unique("order").sort("order")
        for role in filter(rows.__contains__, ("weight", "group")):
            persons = persons.drop(role).join(
                self._one_each(rows, role), "first", how="left", maintain_order="left"
            )
        answers = rows.filter(pl.col("value") != MISSING)
        answers = answers.with_columns(cell=pl.col("first") * self.items + pl.col("item"))
        cells = self._cells(answers)
        repeated = cells[1:][np.diff(cells // SCORES) == 0] // SCORES
        if len(repeated):
            again = answers["cell"].is_in(pl.Series(repeated).implode())
            settled = self._settled(answers.filter(again)).select("cell", "value")
            cells = self._cells(
                pl.concat([answers.filter(~again).select("cell", "value"), settled])
            )
        starts = np.searchsorted(cells, persons["order"].to_numpy() * self.items * SCORES)
        counts = np.diff(starts, append=len(cells))
        widths = _widths(counts, self.items)
        for width in np.unique(widths).tolist():
            chosen = np.flatnonzero(widths == width)
            slots = np.arange(counts[chosen].max() if width == self.items else width)
            filled = slots < counts[chosen, None]
            own = cells[(starts[chosen, None] + slots)[filled]]
            values = np.full((len(chosen), width), MISSING, np.int8)
            item, value = own // SCORES % self.items, own & (SCORES - 1)
            if width == self.items:
                values[filled.nonzero()[0], item] = value
                yield self._part(persons[chosen], values)
            else:
                items = np.zeros(values.shape, np.int32)
                values[filled], items[filled] = value, item
                yield self._part(persons[chosen], values, torch.from_numpy(items))

    def _one_each(self, rows: pl.DataFrame, role: str) -> pl.DataFrame:
        """Each person's weight or group. Weights may have been saved with different precision."""
        given = rows.group_by("first").agg(pl.col(role).min(), most=pl.col(role).max())
        low, high = given[role], given["most"]
        several = high > low * 1.0001 if role == "weight" else high != low
        self.notes.counts[f"several of {role}"] += int(several.sum())
        return given.drop("most")

    @staticmethod
    def _cells(answers: pl.DataFrame) -> NDArray[np.int64]:
        """Each answer as one number, so that a plain sort orders them by person and item."""
        return np.sort(answers["cell"].to_numpy() * SCORES + answers["value"].to_numpy())

    def _part(
        self, persons: pl.DataFrame, values: NDArray[np.int8], items: torch.Tensor | None = None
    ) -> Part:
        weights = groups = None
        if "weight" in persons:
            self.notes.counts["no weight"] += persons["weight"].null_count()
            weights = torch.from_numpy(persons["weight"].fill_null(0).to_numpy(writable=True))
        if "group" in persons:
            self.notes.counts["no group"] += persons["group"].null_count()
            groups = self._group_codes(persons["group"])
        keys = person_keys(persons["person"].cast(pl.Binary).to_list())
        who = persons.select(
            *(pl.col(name).fill_null("") for name in WHO if name in persons), "order"
        )
        return Part(who, Answers(torch.from_numpy(values), keys, items, weights, groups))

    def _group_codes(self, groups: pl.Series) -> torch.Tensor:
        labels = groups.drop_nulls().unique().sort().head(MOST_GROUPS + 1)
        codes = person_keys(labels.cast(pl.Binary).to_list()).tolist()
        self.notes.groups.update(zip(codes, labels, strict=True))
        coded = groups.replace_strict(labels, codes, default=MISSING, return_dtype=pl.Int64)
        return torch.from_numpy(coded.to_numpy(writable=True))

    def _settled(self, rows: pl.DataFrame) -> pl.DataFrame:
        """One answer for each person and item that has several."""
        policy, time, value = self.repeats, pl.col("time"), pl.col("value")
        rows = rows if "time" in rows else rows.with_columns(time=0.0)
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
        identical = rows.height - conflicting.height - (chosen.height - cells)
        self.notes.counts.update(
            {"identical": identical, "by time": cells - by_order, "by order": by_order}
        )
        examples = (
            tied.group_by("first", "item").agg(pl.col("file").unique().sort()).sort("first", "item")
        )
        self.notes.conflicts |= {
            (self.names[item], tuple(files)) for _, item, files in examples.head(3).rows()
        }
        return chosen


def _widths(counts: NDArray[np.int64], items: int) -> NDArray[np.int64]:
    """Slots for each person: a few sizes, each under a fifth padding; or all the items."""
    steps = 2 ** np.maximum(np.log2(np.maximum(counts, 1)).astype(np.int64) - 2, 2)
    widths = -(-np.maximum(counts, 1) // steps) * steps
    return np.where(widths > SPARSE * items, items, widths)
