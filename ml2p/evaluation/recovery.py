"""Estimates against the truth, where a simulation gives it."""

from pathlib import Path

import polars as pl

from ml2p.data.tables import read_small
from ml2p.errors import Findings, InputError
from ml2p.model import Model


def paired(model: Model, scores: pl.DataFrame, truth: Path) -> dict[str, pl.DataFrame]:
    """For a (the Q-matrix's ones), b and theta, a frame of `skill`, `estimate` and `true`."""
    slopes, thetas = ([f"{kind}_{skill}" for skill in model.skills] for kind in ("a", "theta"))
    loading = model.q_matrix.unpivot(index="item").get_column("value") == 1
    items = read_small(truth / "items.csv", {"item", "b", *slopes}.__contains__, Findings())
    found = {
        "a": _beside(model.items, items, "item", slopes, truth).filter(loading),
        "b": _beside(model.items, items, "item", ["b"], truth),
    }
    if (truth / "abilities.parquet").exists():
        found["theta"] = _beside(
            scores, pl.read_parquet(truth / "abilities.parquet"), "person", thetas, truth
        )
    return {name: frame.drop_nulls() for name, frame in found.items()}


def _beside(
    estimates: pl.DataFrame, true: pl.DataFrame, key: str, columns: list[str], folder: Path
) -> pl.DataFrame:
    if absent := [name for name in (key, *columns) if name not in true.columns]:
        raise InputError(f"{folder}: the truth has no column {absent[0]}")
    names = estimates.select(pl.col(key).cast(pl.String))
    true = names.join(
        true.cast({key: pl.String}).unique(key), key, how="left", maintain_order="left"
    )
    long = estimates.select(columns).unpivot(variable_name="skill", value_name="estimate")
    return long.with_columns(true=true.select(columns).cast(pl.Float64).unpivot()["value"])


def errors(pairs: pl.DataFrame) -> dict[str, float]:
    error = pl.col("estimate") - pl.col("true")
    figures = pairs.select(
        rmse=error.pow(2).mean().sqrt(), bias=error.mean(), correlation=pl.corr("estimate", "true")
    )
    return figures.fill_null(float("nan")).row(0, named=True)
