"""Turning batches of a user's table, wide or long, into rows of one fixed schema.

Every row has `person`, `occasion`, `time`, `file` and `order`, its place in the input. Wide rows
add `answers`, an array over all the items. Long rows add `item`, a position, and `value`.
"""

import json
import re
from collections import Counter
from collections.abc import Collection, Sequence
from functools import cache

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ml2p.config import DataSettings
from ml2p.data.names import USUAL, Index, clean, repeated, usual
from ml2p.data.tables import is_unnamed
from ml2p.data.values import INVALID, answer_codes, instants, is_plain, labels
from ml2p.errors import Findings, InputError, counted, listed
from ml2p.vae.answers import MISSING

ROLES = ("person", "item", "response", "time", "occasion")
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
        optional: Collection[str] = (),
    ) -> None:
        self.items, self.index, self.settings = items, Index(items), settings
        self.findings, self.optional = findings, optional  # roles whose named column may be absent
        self.is_one_table = True
        self.files: list[str] = []
        self.id_types: dict[pl.DataType | None, str] = {}  # and a file of each. None: no ids
        self.time_columns: set[str] = set()
        self.has_occasions = False
        self._rows = 0
        self._place = cache(lambda name: self.index.get(clean(name)))
        self._invalid: Counter[tuple[str, str, str]] = Counter()
        self._strangers: Counter[str] = Counter()  # items that the Q-matrix lacks
        self._unused: dict[str, bool] = {}  # other columns, and whether they look like items

    def known(self, name: str) -> bool:
        named = (getattr(self.settings, role) for role in ROLES)
        return name in self.index or name in named or any(usual(role, [name]) for role in USUAL)

    def has_ids(self, columns: list[str], file: str) -> bool:
        return self._column("person", columns, file) is not None

    def convert(self, frame: pl.DataFrame, file: str) -> pl.DataFrame:
        if self.files[-1:] != [file]:
            self.files.append(file)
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
        rows, frame = self._rows_of(frame, roles, file)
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
            if role not in self.optional:
                raise InputError(
                    f"{file}: no column {name} (data.{role}). It has {listed(columns)}"
                )
        taken = {getattr(self.settings, other) for other in ROLES}
        found = usual(role, set(columns) - taken) if role in USUAL else []
        if len(found) > 1 and role != "time":
            raise InputError(
                f"{file}: {listed(sorted(found))} could each be the {role}. Choose with data.{role}"
            )
        return found[0] if len(found) == 1 else None

    def _rows_of(
        self, frame: pl.DataFrame, roles: dict[str, str | None], file: str
    ) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The columns that wide and long rows share, and the frame without its empty rows."""
        person, occasion, time = roles["person"], roles["occasion"], roles["time"]
        if person and (unnamed := labels(frame[person]).is_null()).any():
            filled = pl.any_horizontal(labels(c).is_not_null() for c in frame if is_plain(c.dtype))
            if count := frame.filter(unnamed & filled).height:
                self.findings.add(
                    "error", f"{file}: {counted(count, 'row')} with no id in column {person}"
                )
            frame = frame.filter(~unnamed)
        self.id_types.setdefault(frame[person].dtype if person else None, file)
        self.time_columns |= {time} if time else set()
        self.has_occasions |= occasion is not None
        order = pl.Series("order", np.arange(self._rows, self._rows + frame.height))
        self._rows += frame.height
        rows = order.to_frame().with_columns(
            person=labels(frame[person] if person else order + 1),
            occasion=labels(frame[occasion]).fill_null("") if occasion else pl.lit(""),
            time=instants(frame[time]) if time else pl.lit(None, pl.Float64),
            file=pl.lit(len(self.files) - 1, pl.Int32),
        )
        return rows, frame

    def _wide(self, rows: pl.DataFrame, frame: pl.DataFrame, file: str) -> pl.DataFrame:
        positions = np.array([self.index.get(name) for name in frame.columns], np.int32)
        if twice := repeated(self.items[i] for i in positions):
            raise InputError(f"{file}: more than one column is item {listed(twice)}")
        codes = answer_codes(frame, self.settings.missing)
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
        names = labels(item)
        if names.has_nulls():
            self.findings.add(
                "error",
                f"{file}: {counted(names.null_count(), 'row')} with no name in column {item.name}",
            )
        distinct = names.drop_nulls().unique()
        places = pl.Series(list(map(self._place, distinct)), dtype=pl.Int32)
        positions = names.replace_strict(distinct, places, default=None, return_dtype=pl.Int32)
        self._strangers.update(
            dict(names.filter(positions.is_null()).drop_nulls().value_counts().rows())
        )
        codes = answer_codes(answer, self.settings.missing)[:, 0]
        codes[positions.is_null().to_numpy()] = MISSING
        self._note_invalid(
            file, names.filter(codes == INVALID), answer[:, 0].filter(codes == INVALID)
        )
        return rows.with_columns(item=positions.fill_null(0), value=np.maximum(codes, MISSING))

    def _note_invalid(self, file: str, items: pl.Series, cells: pl.Series) -> None:
        found = pl.DataFrame({"item": items, "cell": labels(cells)}).group_by("item", "cell").len()
        for item, cell, count in (
            found.sort("len", "item", "cell", descending=[True, False, False]).head(1000).rows()
        ):
            self._invalid[file, item, cell] += count

    def _note_unused(self, columns: list[pl.Series], wide: bool, has_ids: bool) -> None:
        for column in columns:
            like_item = like_id = False
            if wide and is_plain(column.dtype):
                codes = answer_codes(column.to_frame(), self.settings.missing)
                like_item = bool((codes != INVALID).all() and (codes >= 0).any())
                like_id = not (has_ids or like_item or column.dtype.is_float())
            if like_id and column.is_unique().all():
                warning = f"persons are numbered, though {column.name} could be their id"
                self.findings.add("warning", f"{warning}. Set data.person")
            if like_item or not is_unnamed(column.name):
                self._unused[column.name] = like_item or self._unused.get(column.name, False)

    def report(self) -> None:
        """Add the counts to the findings, once every batch is in."""
        add = self.findings.add
        self.findings.unused |= {*self._unused, *self._strangers}
        by_file: dict[str, list[str]] = {}
        for (file, item, cell), count in self._invalid.items():
            by_file.setdefault(file, []).append(f"{cell[:40]!r} at item {item} ({count:,}x)")
        for file, cells in by_file.items():
            code = next(cell for name, _, cell in self._invalid if name == file)[:40]
            code = code if re.fullmatch(r"[\w.-]+", code) and code != "-" else json.dumps(code)
            add(
                "error",
                f"{file}: values that are neither 0, 1 nor missing: {listed(cells)}. Score them "
                f"as 0 or 1, or declare codes for 'not answered': "
                f"--set 'data.missing=[{code}]'",
            )
        if None in self.id_types and len(self.id_types) > 1:
            add("error", f"{self.id_types[None]} has no column of person ids, and other files do")
        elif None in self.id_types:
            add("note", f"no column of person ids: numbered {counted(self._rows, 'row')} from 1")
        if like_items := [name for name, like in self._unused.items() if like]:
            add(
                "warning",
                f"{counted(len(like_items), 'column')} of 0/1 not in the Q-matrix, and not used: "
                f"{listed(like_items)}",
            )
        if rest := [name for name, like in self._unused.items() if not like]:
            add("note", f"{counted(len(rest), 'other column')} not used: {listed(rest)}")
        if self._strangers:
            add(
                "warning",
                f"{counted(len(self._strangers), 'item')} not in the Q-matrix, and not used "
                f"({counted(self._strangers.total(), 'row')}): {listed(sorted(self._strangers))}",
            )
