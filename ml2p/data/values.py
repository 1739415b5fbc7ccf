"""Cells as users write them: answers, ids and times."""

import math
from collections.abc import Collection
from typing import Any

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


def number_codes(numbers: NDArray[Any], missing: Collection[str], highest: int) -> NDArray[np.int8]:
    """Each number as a score up to `highest`, MISSING or INVALID."""
    with np.errstate(invalid="ignore"):
        codes = numbers.astype(np.int8)
    other = (codes != numbers) | (codes.view(np.uint8) > highest)
    declared = list(filter(math.isfinite, map(_number, missing)))
    if declared or other.any():
        absent = np.isnan(numbers)
        for code in declared:
            absent |= numbers == code
        other &= ~absent
        codes *= ~(other | absent)
        codes += other * np.int8(INVALID) + absent * np.int8(MISSING)
    return codes


def answer_codes(frame: pl.DataFrame, missing: Collection[str], highest: int) -> NDArray[np.int8]:
    """Each cell as a score, MISSING or INVALID. `missing` holds the declared codes."""
    dtypes = frame.dtypes
    if set(dtypes) in ({pl.Int8}, {pl.UInt8}):  # in a quarter of the memory, unless null
        return number_codes(frame.to_numpy(), missing, highest)
    is_text = np.array([not (t.is_numeric() or t in (pl.Boolean, pl.Null)) for t in dtypes], bool)
    codes = np.empty(frame.shape, np.int8, order="F")
    if not is_text.all():
        numbers = frame[:, np.flatnonzero(~is_text).tolist()].cast(pl.Float32).to_numpy()
        codes[:, ~is_text] = number_codes(numbers, missing, highest)
    if is_text.any():
        cells = pl.concat(frame[:, np.flatnonzero(is_text).tolist()].cast(pl.String)).fill_null("")
        distinct, declared = cells.unique(), {code.strip().casefold() for code in missing}
        meanings = [math.nan if t.strip().casefold() in declared else _number(t) for t in distinct]
        coded = cells.replace_strict(
            distinct, number_codes(np.array(meanings), missing, highest), return_dtype=pl.Int8
        )
        codes[:, is_text] = coded.to_numpy().reshape(is_text.sum(), frame.height).T
    return codes


def quantities(column: pl.Series) -> pl.Series:
    """Numbers: null where blank, and infinite where unreadable.

    A comma is a decimal mark, unless some cell shows that it marks thousands.
    """
    if column.dtype.is_numeric() or column.is_empty():
        return column.cast(pl.Float64).fill_nan(None)
    distinct = (cells := column.cast(pl.String).fill_null("")).unique()
    plain = distinct.str.replace_all(r"\b[\s'](\d{3})\b", "$1")
    for thousands, decimals in (",", "[.]"), ("[.]", ","):
        if plain.str.contains(rf"\d{thousands}\d{{3}}{decimals}\d").any():
            plain = plain.str.replace_all(rf"{thousands}(\d{{3}})\b", "$1")
    numbers = pl.Series(map(_number, plain), dtype=pl.Float64)
    return cells.replace_strict(distinct, numbers, return_dtype=pl.Float64).fill_nan(None)


def labels(column: pl.Series) -> pl.Series:
    """Ids or names as text, null where blank. Whole floats, as pandas makes them, lose the `.0`."""
    if column.dtype.is_float():
        column = column.fill_nan(None)
        if ((column == column.round()) & (column.abs() <= 2**53)).all():
            column = column.cast(pl.Int64)
    if column.dtype.is_integer():
        return column.cast(pl.String)
    text = column.cast(pl.String).str.strip_chars()
    return text.replace("", None) if (text == "").any() else text


def categories(column: pl.Series) -> pl.Series:
    """As `labels`, in one Unicode form, and null where R or pandas wrote a missing value."""
    return labels(column).str.normalize("NFC").replace(["NA", "<NA>", "NaN", "nan"], None)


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
