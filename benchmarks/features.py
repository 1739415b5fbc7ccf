"""What each feature costs, against the plain 2PL fit of a test of the same size. One thread."""

from common import heading, row, simulated, timed

import ml2p
import numpy as np
import polars as pl

DESIGNS = (5000, 30, 3), (20_000, 50, 6), (100_000, 120, 10)


def costs(design, folder):
    def data(family):
        found = simulated(folder / family, *design, seed=33, family=family)
        return pl.read_parquet(found.files[0]), found.files[1]

    def seconds(work):
        return timed(work, repeats=3 if design[0] < 50_000 else 1)[1]

    (plain, q), rng = data("2pl"), np.random.default_rng(0)
    model, base = ml2p.fit(plain, q), seconds(lambda: ml2p.fit(plain, q))
    weighted = plain.with_columns(w=rng.lognormal(0, 0.5, plain.height))
    grouped = plain.with_columns(g=rng.integers(2, size=plain.height))
    guessing, graded = data("3pl"), data("graded")
    times = [
        seconds(lambda: ml2p.fit(*guessing, {"model.family": "3pl"})),
        seconds(lambda: ml2p.fit(*graded, {"model.family": "graded"})),
        seconds(lambda: ml2p.fit(weighted, q, {"data.weight": "w"})),
        seconds(lambda: ml2p.evaluate(model, grouped, {"data.group": "g"}))
        - seconds(lambda: ml2p.evaluate(model, plain)),
        seconds(lambda: ml2p.advise(model, plain)),
    ]
    row(" x ".join(f"{n:,}" for n in design), f"{base:.2f}", *(f"{s / base:.1f}x" for s in times))


def features(options, folder):
    heading("Test", "2PL, seconds", "3PL", "Graded", "Weights", "Two groups", "Advice")
    for design in DESIGNS:
        costs(design, folder)
