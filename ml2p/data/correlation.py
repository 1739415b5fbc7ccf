"""Reading a covariance or correlation matrix of the skills."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ml2p.data.names import Index, clean
from ml2p.data.tables import read_small
from ml2p.errors import Findings, InputError, listed


def read_covariance(path: str, skills: Sequence[str], findings: Findings) -> NDArray[np.float64]:
    """The matrix in the order of `skills`. One triangle may be blank."""
    index = Index(skills)
    frame = read_small(path, index.__contains__, findings)
    columns = [name for name in frame.columns if name in index]
    others = [name for name in frame.columns if name not in index]
    key = max(others, key=lambda name: sum(clean(c) in index for c in frame[name]), default=None)
    rows = [clean(name) for name in frame[key]] if key else columns
    for found in columns, rows:
        if len(found) != len(skills) or {index.get(n) for n in found} != set(range(len(skills))):
            raise InputError(
                f"{path}: its skills must be the Q-matrix's ({listed(skills)}), but its columns "
                f"are {listed(frame.columns)} and its rows {listed(rows)}"
            )
    if frame.height != len(skills):
        raise InputError(f"{path}: {len(skills)} skills need as many rows, not {frame.height}")
    text = frame.select(columns)
    numbers = text.select(
        pl.all()
        .str.replace_many([",", "\N{MINUS SIGN}"], [".", "-"])
        .cast(pl.Float64, strict=False)
    ).to_numpy()
    blank = text.select(pl.all().is_null()).to_numpy()
    for row, column in np.argwhere(~blank & ~np.isfinite(numbers)).tolist():
        raise InputError(
            f"{path}: {text[row, column]!r} at {rows[row]}, {columns[column]} is not a number"
        )
    matrix = np.empty_like(numbers)
    matrix[np.ix_(*([index.get(n) or 0 for n in names] for names in (rows, columns)))] = numbers
    matrix = np.where(np.isnan(matrix), matrix.T, matrix)
    for i, k in np.argwhere(np.isnan(matrix)):
        raise InputError(f"{path}: no value for {skills[i]}, {skills[k]}")
    for i, k in np.argwhere(abs(matrix - matrix.T) > 1e-6):
        raise InputError(
            f"{path} is not symmetric: {skills[i]}, {skills[k]} is "
            f"{matrix[i, k]:g} and {matrix[k, i]:g}"
        )
    if (smallest := np.linalg.eigvalsh(matrix)[0]) < 1e-6:
        raise InputError(
            f"{path} is not positive definite: its smallest eigenvalue is {smallest:.3g}"
        )
    return (matrix + matrix.T) / 2
