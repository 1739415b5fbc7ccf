"""Simulated tests with known parameters."""

import json
from dataclasses import dataclass
from os import PathLike

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ml2p.data.q_matrix import MOST_ITEMS, MOST_SKILLS, QMatrix, numbered
from ml2p.errors import InputError
from ml2p.outputs import Folder, write_table
from ml2p.ticker import Ticker

FOLDER = Folder(
    "truth/simulation.json",
    [
        "q_matrix.csv",
        "responses/part-*.parquet",
        "truth/items.csv",
        "truth/correlation.csv",
        "truth/abilities.parquet",
    ],
)
SHARD_CELLS = 5_000_000


@dataclass(frozen=True, eq=False)
class Truth:
    """A test whose parameters are known."""

    q: QMatrix
    a: NDArray[np.float64]
    b: NDArray[np.float64]
    cov: NDArray[np.float64]

    def abilities(self, persons: int, rng: np.random.Generator) -> NDArray[np.float64]:
        return rng.standard_normal((persons, len(self.cov))) @ np.linalg.cholesky(self.cov).T

    def respond(
        self,
        theta: NDArray[np.float64],
        rng: np.random.Generator,
        first: int = 1,
        per_person: int | None = None,
    ) -> pl.DataFrame:
        """Responses from persons numbered from `first`: wide, or long with so many random items each."""
        ids = pl.Series("person", np.arange(first, first + len(theta))).cast(pl.String)
        ids = ("p" + ids.str.zfill(5)).alias("person")
        if per_person is None:
            correct = rng.logistic(size=(len(theta), len(self.b))) < theta @ self.a.T - self.b
            wide = pl.DataFrame(correct.astype(np.int8), list(self.q.items), orient="row")
            return wide.insert_column(0, ids)
        items = np.array([rng.choice(len(self.b), per_person, replace=False) for _ in theta])
        logits = (
            sum(a[items] * ability[:, None] for a, ability in zip(self.a.T, theta.T, strict=True))
            - self.b[items]
        )
        return pl.DataFrame(
            {
                "person": ids.gather(np.arange(len(theta)).repeat(per_person)),
                "item": pl.Series(self.q.items).gather(items.ravel()),
                "response": (rng.logistic(size=items.shape) < logits).astype(np.int8).ravel(),
            }
        )


def random_test(items: int, skills: int, rng: np.random.Generator) -> Truth:
    """Items of one to three skills, with several single-skill items for every skill."""
    loads = np.zeros((items, skills), dtype=bool)
    loads[np.arange(items), np.arange(items) % skills] = True
    for share in 0.4, 0.15:
        chosen = np.flatnonzero((rng.random(items) < share) & (np.arange(items) >= 3 * skills))
        loads[chosen, rng.integers(skills, size=len(chosen))] = True
    a = loads * rng.uniform(0.6, 2.0, loads.shape) / np.sqrt(loads.sum(1, keepdims=True))
    general = rng.uniform(0.4, 0.85, skills)
    cov = np.outer(general, general) + np.diag(1 - general**2)
    q = QMatrix(numbered("i", items), numbered("s", skills), loads)
    return Truth(q, a, rng.uniform(-2, 2, items), cov)


def simulate(
    out: str | PathLike[str],
    persons: int,
    items: int,
    skills: int,
    responses_per_person: int | None = None,
    seed: int = 0,
) -> None:
    """Write `responses/`, `q_matrix.csv` and `truth/` into a folder."""
    import pyarrow.parquet as pq

    if persons < 1 or not 1 <= skills <= min(items, MOST_SKILLS) or items > MOST_ITEMS or seed < 0:
        raise InputError(
            f"simulate needs at least 1 person, 1 to {MOST_SKILLS} skills, from as many items as "
            f"skills up to {MOST_ITEMS:,}, and a seed of 0 or more"
        )
    if responses_per_person is not None and not 1 <= responses_per_person <= items:
        raise InputError(f"responses per person must be from 1 to the {items} items")
    rng, ticker = np.random.default_rng(seed), Ticker()
    truth = random_test(items, skills, rng)
    names, size = truth.q.skills, max(1, SHARD_CELLS // (responses_per_person or items))
    with FOLDER.replacing(out) as folder:
        write_table(truth.q.frame(), folder / "q_matrix.csv")
        slopes = {f"a_{skill}": a for skill, a in zip(names, truth.a.T, strict=True)}
        write_table(
            pl.DataFrame({"item": truth.q.items, "b": truth.b, **slopes}),
            folder / "truth/items.csv",
        )
        correlation = pl.DataFrame({"skill": names, **dict(zip(names, truth.cov, strict=True))})
        write_table(correlation, folder / "truth/correlation.csv")
        (folder / FOLDER.marker).write_text(
            json.dumps(
                {"persons": persons, "responses_per_person": responses_per_person, "seed": seed}
            )
        )
        schema = {"person": pl.String} | {f"theta_{skill}": pl.Float32 for skill in names}
        with pq.ParquetWriter(
            folder / "truth/abilities.parquet", pl.DataFrame(schema=schema).to_arrow().schema
        ) as abilities:
            for number, first in enumerate(range(0, persons, size)):
                ticker(f"simulated {first:,} of {persons:,} persons")
                theta = truth.abilities(min(size, persons - first), rng)
                responses = truth.respond(theta, rng, first + 1, responses_per_person)
                write_table(responses, folder / f"responses/part-{number}.parquet")
                ids = responses["person"].gather_every(responses_per_person or 1)
                abilities.write_table(
                    pl.DataFrame(dict(zip(schema, [ids, *theta.T], strict=True)), schema).to_arrow()
                )
