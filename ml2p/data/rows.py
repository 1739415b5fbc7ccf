"""Turning batches of a user's table, wide or long, into rows of one fixed schema.

Every row has `person`, `file` and `order`, its place in the input, and `occasion`, `time`, `weight`
and `group` if its file does. Wide rows add `answers`, an array over all the items. Long rows add
`item`, a position, and `value`.
"""

from collections.abc import Collection, Sequence
from functools import cache

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ml2p.config import DataSettings
from ml2p.data.names import USUAL, Index, clean, repeated, usual
from ml2p.data.notes import Notes
from ml2p.data.tables import is_unnamed
from ml2p.data.values import (
    INVALID,
    answer_codes,
    categories,
    instants,
    is_plain,
    labels,
    quantities,
)
from ml2p.errors import Findings, InputError, counted, listed
from ml2p.vae.answers import MISSING

ROLES = ("person", "item", "response", "time", "occasion", "weight", "group")
READ = {"occasion": labels, "time": instants, "weight": quantities, "group": categories}
SPARSE = 1 / 8  # with a smaller share of the items answered, a list of answers beats a full row


def to_long(rows: pl.DataFrame, codes: NDArray[np.int8], items: NDArray[np.int32]) -> pl.DataFrame:
    """One row an answer. A person with none keeps one row, marked as missing."""
    kept = codes != MISSING
    kept[:, 0] |= ~kept.any(1)
    row, column = kept.nonzero()
    return rows[row].with_columns(item=items[column], value=codes[row, column])


class Normaliser:
    """Converts batch after batch, and counts what it sets aside."""

    def __init__(
        self,
        items: Sequence[str],
        settings: DataSettings,
        findings: Findings,
        optional: Collection[str],
        skipped: Collection[str],
        highest: int,
    ) -> None:
        self.items, self.index, self.settings = items, Index(items), settings
        self.findings, self.notes = findings, Notes()
        self.optional, self.skipped, self.highest = {*optional, *skipped}, skipped, highest
        self.is_one_table, self.next_row = True, 0
        self._place = cache(lambda name: self.index.get(clean(name)))

    def known(self, name: str) -> bool:
        named = (getattr(self.settings, role) for role in ROLES)
        return name in self.index or name in named or any(usual(role, [name]) for role in USUAL)

    def has_ids(self, columns: list[str], file: str) -> bool:
        return self._column("person", columns, file) is not None

    def convert(self, frame: pl.DataFrame, file: str, number: int = 0) -> pl.DataFrame:
        self.notes.files[number] = file
        wide = [name for name in frame.columns if name in self.index]
        others = [name for name in frame.columns if name not in self.index]
        roles = {
            role: self._column(role, others, file)
            for role in ROLES
            if not wide or role not in ("item", "response")
        }
        if not wide and not (roles["item"] and roles["response"] and roles["person"]):
            raise InputError(
                f"{file}: no column is an item of the Q-matrix ({listed(self.items, 3)}), and long "
                f"data needs columns for person, item and response. It has {listed(others)}. "
                "Name them with data.person, data.item and data.response"
            )
        if not roles["person"] and is_unnamed(frame.columns[0]) and self._are_ids(frame[:, 0]):
            roles["person"] = frame.columns[0]
        read = {role: name for role, name in roles.items() if name and role not in self.skipped}
        rows, frame = self._rows_of(frame, read, file)
        rows = rows.with_columns(file=pl.lit(number, pl.Int32))
        unused = [frame[name] for name in others if name not in roles.values()]
        self._note_unused(unused, bool(wide), bool(roles["person"]))
        if wide:
            return self._wide(rows, frame[wide], file)
        return self._long(rows, frame[roles["item"] or ""], frame[[roles["response"] or ""]], file)

    def _are_ids(self, row_names: pl.Series) -> bool:
        """Row numbers start again in each file, so they serve only if there is one."""
        names = labels(row_names)
        numbers = names.str.contains(r"^\d+$").all()
        return (
            not names.has_nulls() and names.is_unique().all() and (self.is_one_table or not numbers)
        )

    def _column(self, role: str, columns: list[str], file: str) -> str | None:
        if name := getattr(self.settings, role):
            if (position := Index(columns).get(clean(name))) is not None:
                return columns[position]
            if role not in self.optional and clean(name) in self.index:
                raise InputError(f"data.{role} names {name}, which is an item of the Q-matrix")
            if role not in self.optional:
                raise InputError(
                    f"{file}: no column {name} (data.{role}). It has "
                    + (listed(columns) or "only items")
                )
        taken = {getattr(self.settings, other) for other in ROLES}
        found = usual(role, set(columns) - taken) if role in USUAL else []
        if len(found) > 1 and role != "time":
            raise InputError(
                f"{file}: {listed(sorted(found))} could each be the {role}. Choose with data.{role}"
            )
        return found[0] if len(found) == 1 else None

    def _rows_of(
        self, frame: pl.DataFrame, roles: dict[str, str], file: str
    ) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The columns that wide and long rows share, and the frame without its empty rows."""
        person = roles.get("person")
        ids = labels(frame[person]) if person else None
        if ids is not None and ids.has_nulls():
            filled = pl.any_horizontal(labels(c).is_not_null() for c in frame if is_plain(c.dtype))
            if count := frame.filter(ids.is_null() & filled).height:
                self.findings.add(
                    "error", f"{file}: {counted(count, 'row')} with no id in column {person}"
                )
            frame, ids = frame.filter(ids.is_not_null()), ids.drop_nulls()
        self.notes.id_types.setdefault(frame[person].dtype if person else None, file)
        self.notes.columns |= roles.items()
        self.notes.counts["rows"] += frame.height
        order = pl.Series(np.arange(self.next_row, self.next_row + frame.height))
        self.next_row += frame.height
        rows = {"order": order, "person": labels(order + 1) if ids is None else ids}
        rows |= {role: read(frame[roles[role]]) for role, read in READ.items() if role in roles}
        if "weight" in rows:
            self._check_weights(rows["weight"], frame[roles["weight"]], file)
        return pl.DataFrame(rows), frame

    def _check_weights(self, weights: pl.Series, cells: pl.Series, file: str) -> None:
        if len(bad := cells.filter((weights < 0) | weights.is_infinite()).unique().sort()):
            self.findings.add(
                "error",
                f"{file}: column {cells.name} has weights that are not numbers of 0 or more: "
                + listed(repr(str(cell)[:40]) for cell in bad.head(5)),
            )
        elif cells.dtype == pl.String and (commas := cells.str.contains(",")).any():
            like_thousands = cells.filter(commas).str.contains(r"^\s*[1-9]\d{0,2},\d{3}\s*$").all()
            if like_thousands and (weights.filter(~commas) >= 100).any():
                self.findings.add(
                    "error",
                    f"{file}: the comma of {cells.filter(commas)[0]!r} in column {cells.name} "
                    "could mark decimals or thousands. Save weights with no thousands separator",
                )

    def _wide(self, rows: pl.DataFrame, frame: pl.DataFrame, file: str) -> pl.DataFrame:
        positions = np.array([self.index.get(name) for name in frame.columns], np.int32)
        if twice := repeated(self.items[i] for i in positions):
            raise InputError(f"{file}: more than one column is item {listed(twice)}")
        if odd := [name for name, dtype in frame.schema.items() if not is_plain(dtype)]:
            raise InputError(f"{file}: items {listed(odd)} hold times or lists, not answers")
        codes = answer_codes(frame, self.settings.missing, self.highest)
        for column in np.flatnonzero((codes == INVALID).any(0)).tolist():
            cells = frame[:, column].filter(codes[:, column] == INVALID)
            self._note_invalid(file, pl.repeat(cells.name, len(cells), eager=True), cells)
        np.maximum(codes, MISSING, out=codes)
        if np.count_nonzero(codes != MISSING) <= SPARSE * len(codes) * len(self.items):
            return to_long(rows, codes, positions)
        answers = np.full((len(self.items), len(codes)), MISSING, np.int8)
        answers[positions] = codes.T
        return rows.with_columns(answers=pl.Series(np.ascontiguousarray(answers.T)))

    def _long(
        self, rows: pl.DataFrame, item: pl.Series, answer: pl.DataFrame, file: str
    ) -> pl.DataFrame:
        distinct = item.unique()  # few, so that cleaning them costs nothing
        cleaned = labels(distinct)
        if cleaned.has_nulls():
            blank = counted(labels(item).null_count(), "row")
            self.findings.add("error", f"{file}: {blank} with no name in column {item.name}")
        places = pl.Series([name and self._place(name) for name in cleaned], dtype=pl.Int32)
        positions = item.replace_strict(distinct, places, default=None, return_dtype=pl.Int32)
        codes = answer_codes(answer, self.settings.missing, self.highest)[:, 0]
        if positions.has_nulls():
            strangers = labels(item.filter(positions.is_null())).drop_nulls()
            self.notes.strangers.update(dict(strangers.value_counts().rows()))
            codes[positions.is_null().to_numpy()] = MISSING
        if (invalid := codes == INVALID).any():
            self._note_invalid(file, labels(item.filter(invalid)), answer[:, 0].filter(invalid))
        return rows.with_columns(item=positions.fill_null(0), value=np.maximum(codes, MISSING))

    def _note_invalid(self, file: str, items: pl.Series, cells: pl.Series) -> None:
        found = pl.DataFrame({"item": items, "cell": labels(cells)}).group_by("item", "cell").len()
        for item, cell, count in (
            found.sort("len", "item", "cell", descending=[True, False, False]).head(1000).rows()
        ):
            self.notes.invalid[file, item, cell] += count

    def _note_unused(self, columns: list[pl.Series], wide: bool, has_ids: bool) -> None:
        for column in columns:
            like_item = like_id = False
            if wide and is_plain(column.dtype):
                codes = answer_codes(column.to_frame(), self.settings.missing, 1)
                like_item = bool((codes != INVALID).all() and (codes >= 0).any())
                like_id = not (has_ids or like_item or column.dtype.is_float())
            if like_id and column.is_unique().all():
                warning = f"persons are numbered, though {column.name} could be their id"
                self.findings.add("warning", f"{warning}. Set data.person")
            if like_item or not is_unnamed(column.name):
                self.notes.unused[column.name] += like_item
