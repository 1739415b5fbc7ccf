"""Cells as users write them: answers, ids and times."""

import math
from collections.abc import Collection

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ml2p.vae.answers import MISSING

INVALID = -2
WORDS = {
    **dict.fromkeys(["true", "correct", "right"], 1.0),
    **dict.fromkeys(["false", "incorrect", "wrong"], 0.0),
    **dict.fromkeys(["", "na", "n/a", "#n/a", "<na>", "nan", "null", "none"], math.nan),
}


def is_plain(dtype: pl.DataType) -> bool:
    """Whether a column could hold answers."""
    return not (dtype.is_nested() or dtype.is_temporal() or dtype in (pl.Binary, pl.Object))


def _number(text: str) -> float:
    """A cell's number: NaN if it is blank, and infinite if it is other text."""
    text = text.strip().casefold().replace("\N{MINUS SIGN}", "-")
    try:
        return WORDS[text] if text in WORDS else float(text.replace(",", "."))
    except ValueError:
        return math.inf


def _code(numbers: NDArray[np.floating], missing: Collection[str]) -> NDArray[np.int8]:
    codes = (numbers == 1).view(np.int8)
    other = (numbers != 0) & (numbers != 1)
    if other.any():
        absent = np.isnan(numbers)
        for code in filter(math.isfinite, map(_number, missing)):
            absent |= numbers == code
        codes += other * np.int8(INVALID) + (other & absent) * np.int8(MISSING - INVALID)
    return codes


def answer_codes(frame: pl.DataFrame, missing: Collection[str]) -> NDArray[np.int8]:
    """Each cell as 0, 1, MISSING or INVALID. `missing` holds the declared codes."""
    is_text = np.array(
        [not (t.is_numeric() or t in (pl.Boolean, pl.Null)) for t in frame.dtypes], bool
    )
    codes = np.empty(frame.shape, np.int8, order="F")
    if not is_text.all():
        numbers = frame[:, np.flatnonzero(~is_text).tolist()].cast(pl.Float32).to_numpy()
        codes[:, ~is_text] = _code(numbers, missing)
    if is_text.any():
        cells = pl.concat(frame[:, np.flatnonzero(is_text).tolist()].cast(pl.String)).fill_null("")
        distinct, declared = cells.unique(), {code.strip().casefold() for code in missing}
        meanings = [math.nan if t.strip().casefold() in declared else _number(t) for t in distinct]
        coded = cells.replace_strict(
            distinct, _code(np.array(meanings), missing), return_dtype=pl.Int8
        )
        codes[:, is_text] = coded.to_numpy().reshape(is_text.sum(), frame.height).T
    return codes


def labels(column: pl.Series) -> pl.Series:
    """Ids or names as text, null where blank. Whole floats, as pandas makes them, lose the `.0`."""
    if column.dtype.is_float():
        column = column.fill_nan(None)
        if ((column == column.round()) & (column.abs() <= 2**53)).all():
            column = column.cast(pl.Int64)
    if column.dtype.is_integer():
        return column.cast(pl.String)
    return column.cast(pl.String).str.strip_chars().replace("", None)


def instants(column: pl.Series) -> pl.Series:
    """Times as numbers, null where unreadable. Text must be ISO 8601, which is unambiguous."""
    if column.dtype in (pl.Date, pl.Datetime):
        return column.dt.epoch("us") / 1e6
    if column.dtype.is_numeric() or column.dtype.is_temporal():
        return column.to_physical().cast(pl.Float64).fill_nan(None)
    text = column.cast(pl.String).str.strip_chars()
    numbers = text.cast(pl.Float64, strict=False).fill_nan(None)
    if not numbers.has_nulls():
        return numbers
    import pandas as pd

    parsed = pd.to_datetime(text.to_pandas(), format="ISO8601", utc=True, errors="coerce")
    return numbers.fill_null(instants(pl.Series(parsed)))
