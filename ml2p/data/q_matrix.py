"""The Q-matrix: which skills each item measures."""

import re
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray

from ml2p.data.names import clean, repeated, usual
from ml2p.data.tables import Table, as_array, is_frame, is_path, is_unnamed, read_small
from ml2p.errors import Findings, InputError, listed

MOST_ITEMS, MOST_SKILLS = 100_000, 150
MARKS = dict.fromkeys(["x", "true", "yes", "✓"], 1.0) | dict.fromkeys(
    ["", "false", "no", "na", "nan"], 0.0
)


@dataclass(frozen=True, eq=False)
class QMatrix:
    items: tuple[str, ...]
    skills: tuple[str, ...]
    loads: NDArray[np.bool_]  # [items, skills]
    by_position: bool = False  # it came without item names, so its rows stand for columns in order

    def frame(self) -> pl.DataFrame:
        marks = pl.DataFrame(self.loads.astype(np.int8), schema=list(self.skills), orient="row")
        return marks.insert_column(0, pl.Series("item", self.items))

    def items_where(self, mask: ArrayLike) -> list[str]:
        return [self.items[i] for i in np.flatnonzero(mask)]

    def skills_where(self, mask: ArrayLike) -> list[str]:
        return [self.skills[k] for k in np.flatnonzero(mask)]


def numbered(prefix: str, count: int) -> tuple[str, ...]:
    """i001, i002, ... or s01, s02, ..."""
    width = max(len(str(count)), 3 if prefix == "i" else 2)
    return tuple(f"{prefix}{number:0{width}}" for number in range(1, count + 1))


def read_q_matrix(table: Table, findings: Findings) -> QMatrix:
    """Read a Q-matrix either way round, or as a list of item-skill pairs."""
    label = str(table) if is_path(table) else "the Q-matrix"
    if is_path(table) or is_frame(table):
        frame = read_small(
            table, lambda name: bool(usual("item", [name]) + usual("skill", [name])), findings
        )
    else:
        array = as_array(table)
        if array.ndim != 2:
            raise InputError(f"{label} must have two dimensions, not {array.ndim}")
        array = array.T if len(array) < len(array.T) else array
        frame = pl.DataFrame(array, list(numbered("s", len(array.T))), orient="row").cast(pl.String)
    if frame.is_empty():
        raise InputError(f"{label} has no items")
    marks = {column.name: _marks(column) for column in frame}
    flags = [name for name, column in marks.items() if not column.has_nulls()]
    by_position = not is_path(table) and len(flags) == frame.width <= frame.height
    if by_position:
        frame = frame.with_columns(item=pl.Series(numbered("i", frame.height)))
    item, skill = usual("item", frame.columns)[:1], usual("skill", frame.columns)[:1]
    flags = [name for name in flags if name not in item + skill]
    if item and skill and len(flags) < 2 and frame[skill[0]].ne_missing("0").all():
        q = _from_pairs(frame, item[0], skill[0], [marks[name] for name in flags], label)
    else:
        q = replace(_from_grid(frame, label, findings), by_position=by_position)
    _check(q, label, findings)
    return q


def _marks(cells: pl.Series) -> pl.Series:
    """1, 0, or null for a cell that is neither."""
    text = cells.fill_null("").str.to_lowercase()
    numbers = text.str.replace(",", ".").cast(pl.Float64, strict=False)
    marks = text.replace_strict(MARKS, default=None, return_dtype=pl.Float64).fill_null(numbers)
    return marks.replace_strict({0.0: 0, 1.0: 1}, default=None, return_dtype=pl.Int8)


def _names(cells: pl.Series, label: str) -> tuple[str, ...]:
    if cells.has_nulls():
        row = cells.is_null().arg_true()[0] + 1
        raise InputError(f"{label}: row {row} of the table has no name in column {cells.name}")
    return tuple(map(clean, cells))


def _within_limits(items: int, skills: int, label: str) -> None:
    if items > MOST_ITEMS or skills > MOST_SKILLS:
        raise InputError(
            f"{label} has {items:,} items and {skills:,} skills. "
            f"The limits are {MOST_ITEMS:,} and {MOST_SKILLS}"
        )


def _from_pairs(
    frame: pl.DataFrame, item: str, skill: str, flags: list[pl.Series], label: str
) -> QMatrix:
    pairs = _names(frame[item], label), _names(frame[skill], label)
    items, skills = ({name: i for i, name in enumerate(dict.fromkeys(names))} for names in pairs)
    _within_limits(len(items), len(skills), label)
    for name in skills:
        if len(parts := re.split(r"\s*[,;|]\s*", name)) > 1 and any(p in skills for p in parts):
            raise InputError(f"{label}: {name!r} looks like several skills. Give each its own row")
    loads = np.zeros((len(items), len(skills)), dtype=bool)
    cells = [items[name] for name in pairs[0]], [skills[name] for name in pairs[1]]
    np.logical_or.at(loads, cells, flags[0].to_numpy() == 1 if flags else True)
    return QMatrix(tuple(items), tuple(skills), loads)


def _from_grid(frame: pl.DataFrame, label: str, findings: Findings) -> QMatrix:
    _within_limits(max(frame.height, frame.width - 1), min(frame.height, frame.width - 1), label)
    marks = pl.DataFrame([_marks(column) for column in frame])
    texts = [column.name for column in marks if column.has_nulls()]
    by_item = usual("item", frame.columns)
    by_skill = [name for name in usual("skill", frame.columns) if name in texts]
    unnamed = [name for name in frame.columns[:1] if is_unnamed(name)]
    key = next(
        iter(by_item + by_skill + unnamed + [n for n in frame.columns[:1] if n in texts]), None
    )
    grid = marks.drop(key or [])
    if prose := [c.name for c in grid if c.drop_nulls().sum() == 0 and _is_prose(frame[c.name])]:
        findings.add("note", f"{label}: columns of text are not skills: {listed(prose)}")
        grid = grid.drop(prose)
    transposed = not by_item and (bool(by_skill) or grid.height < grid.width)
    if key is None and not transposed:
        raise InputError(f"{label} needs a column named item, with the items' names")
    if not grid.width or any(map(is_unnamed, grid.columns)):
        raise InputError(
            f"{label} needs a named column for each skill. It has {listed(frame.columns)}"
        )
    rows = _names(frame[key], label) if key else numbered("s", grid.height)
    bad = [
        f"{frame[c.name][r]!r} at {rows[r]}, {c.name}" for c in grid for r in c.is_null().arg_true()
    ]
    if bad:
        raise InputError(f"{label}: cells must be 1 or x, and 0 or blank. Found {listed(bad)}")
    loads = grid.to_numpy() == 1
    if transposed:
        return QMatrix(tuple(grid.columns), rows, np.ascontiguousarray(loads.T))
    return QMatrix(rows, tuple(grid.columns), np.ascontiguousarray(loads))


def _is_prose(cells: pl.Series) -> bool:
    """Words or labels. One letter throughout is rather an unknown mark."""
    texts = cells.drop_nulls().unique()
    return (
        len("".join(texts)) > 1 and texts.str.contains(r"\pL").all() and _marks(cells).has_nulls()
    )


def _check(q: QMatrix, label: str, findings: Findings) -> None:
    for kind, names in ("items", q.items), ("skills", q.skills):
        if twice := repeated(names):
            raise InputError(f"{label}: {kind} are listed more than once: {listed(twice)}")
    if reserved := [skill for skill in q.skills if skill in ("item", "skill")]:
        findings.add("error", f"{label}: a skill cannot be named {listed(reserved)}")
    if empty := q.skills_where(~q.loads.any(0)):
        findings.add("error", f"{label}: skills with no items: {listed(empty)}")
    if unloaded := q.items_where(~q.loads.any(1)):
        findings.add("error", f"{label}: items with no skill: {listed(unloaded)}")
    twins: dict[bytes, list[str]] = {}
    for skill, column in zip(q.skills, q.loads.T, strict=True):
        if column.any():
            twins.setdefault(column.tobytes(), []).append(skill)
    for group in (group for group in twins.values() if len(group) > 1):
        findings.add("error", f"{label}: skills {listed(group)} have the same items. Merge them")
