"""Simulated tests with known parameters."""

import json
from dataclasses import dataclass, replace
from itertools import combinations
from os import PathLike

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ml2p.config import configure
from ml2p.data.q_matrix import MOST_ITEMS, MOST_SKILLS, QMatrix, numbered
from ml2p.errors import InputError, listed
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
    c: NDArray[np.float64] | None = None  # [I] for the 3PL model
    steps: NDArray[np.float64] | None = None  # [I, m] graded thresholds less b, or infinite

    def as_family(self, family: str, rng: np.random.Generator) -> "Truth":
        """Guessing from 0.1 to 0.3; or items of 1 to 4 thresholds, 0.5 to 1.5 apart."""
        if family == "1pl":
            return replace(self, a=self.q.loads.astype(np.float64))
        if family == "3pl":
            return replace(self, c=rng.uniform(0.1, 0.3, len(self.b)))
        if family != "graded":
            return self
        steps = rng.uniform(0.5, 1.5, (len(self.b), 4)).cumsum(1)
        steps, highest = steps - steps[:, :1], rng.integers(1, 5, len(self.b))
        b = self.b - steps[np.arange(len(steps)), highest - 1] / 2
        return replace(self, b=b, steps=np.where(np.arange(4) < highest[:, None], steps, np.inf))

    def table(self) -> pl.DataFrame:
        """With the columns of a model's item table."""
        columns = {"b": self.b} if self.c is None else {"b": self.b, "c": self.c}
        for k, step in enumerate([] if self.steps is None else self.steps.T):
            columns[f"b{k + 1}"] = np.where(step < np.inf, self.b + step, np.nan)
        columns |= {f"a_{skill}": a for skill, a in zip(self.q.skills, self.a.T, strict=True)}
        return pl.DataFrame({"item": self.q.items, **columns}, nan_to_null=True)

    def _scores(
        self, logits: NDArray[np.float64], items: NDArray[np.int64], rng: np.random.Generator
    ) -> NDArray[np.int8]:
        performance = logits - rng.logistic(size=logits.shape)
        if self.steps is not None:
            return np.sum([performance > step[items] for step in self.steps.T], 0, dtype=np.int8)
        guessed = self.c is not None and rng.random(logits.shape) < self.c[items]
        return ((performance > 0) | guessed).astype(np.int8)

    def abilities(self, persons: int, rng: np.random.Generator) -> NDArray[np.float64]:
        return rng.standard_normal((persons, len(self.cov))) @ np.linalg.cholesky(self.cov).T

    def respond(
        self,
        theta: NDArray[np.float64],
        rng: np.random.Generator,
        first: int = 1,
        per_person: int | None = None,
    ) -> pl.DataFrame:
        """From persons numbered from `first`: wide, or long with so many random items each."""
        ids = pl.Series("person", np.arange(first, first + len(theta))).cast(pl.String)
        ids = ("p" + ids.str.zfill(5)).alias("person")
        if per_person is None:
            scores = self._scores(theta @ self.a.T - self.b, np.arange(len(self.b)), rng)
            wide = pl.DataFrame(scores, list(self.q.items), orient="row")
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
                "response": self._scores(logits, items, rng).ravel(),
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


def paper_test(items: int, skills: int, rng: np.random.Generator) -> Truth:
    """As Converse et al. (2021) drew theirs: Q ~ Bernoulli(0.2), and non-negative correlations."""
    loads = rng.random((items, skills)) < 0.2
    bare = np.flatnonzero(~loads.any(1))
    loads[bare, rng.integers(skills, size=len(bare))] = True
    bare = np.flatnonzero(~loads.any(0))
    loads[rng.choice(items, len(bare), replace=False), bare] = True
    factors = rng.random((skills, 2 * skills)) ** 4
    factors /= np.linalg.norm(factors, axis=1, keepdims=True)
    return _paper_items(loads, factors @ factors.T, rng)


def four_skill_test(items: int, skills: int, rng: np.random.Generator) -> Truth:
    """The paper's fourth set: 16 simple items, then each combination of skills once."""
    if (items, skills) != (27, 4):
        raise InputError("the four-skill design has 27 items and 4 skills")
    groups: list[tuple[int, ...]] = [(k,) for k in range(4) for _ in range(4)]
    groups += [group for size in (2, 3, 4) for group in combinations(range(4), size)]
    cov = np.array([[1, 0.25, 0.1, 0], [0.25, 1, 0.15, 0], [0.1, 0.15, 1, 0], [0, 0, 0, 1]])
    return _paper_items(np.array([np.isin(range(4), group) for group in groups]), cov, rng)


def _paper_items(
    loads: NDArray[np.bool_], cov: NDArray[np.float64], rng: np.random.Generator
) -> Truth:
    """MDISC from 0.25 to 1.75, and b from -3 to 3."""
    items, skills = loads.shape
    a = loads * rng.uniform(0.25, 1.75, loads.shape)
    a *= rng.uniform(0.25, 1.75, (items, 1)) / np.linalg.norm(a, axis=1, keepdims=True)
    q = QMatrix(numbered("i", items), numbered("s", skills), loads)
    return Truth(q, a, rng.uniform(-3, 3, (items,)), cov)


# How to draw each design, and its items and skills unless they are given.
DESIGNS = {
    "default": (random_test, 30, 3),
    "paper": (paper_test, 30, 3),
    "four-skill": (four_skill_test, 27, 4),
}


def simulate(
    out: str | PathLike[str],
    persons: int,
    items: int | None = None,
    skills: int | None = None,
    responses_per_person: int | None = None,
    seed: int = 0,
    design: str = "default",
    family: str = "2pl",
) -> None:
    """Write `responses/`, `q_matrix.csv` and `truth/` into a folder."""
    import pyarrow.parquet as pq

    if design not in DESIGNS:
        raise InputError(f"the designs are {listed(DESIGNS)}, not {design}")
    configure({"model.family": family})
    draw, usual_items, usual_skills = DESIGNS[design]
    items, skills = (
        usual_items if items is None else items,
        usual_skills if skills is None else skills,
    )
    if persons < 1 or not 1 <= skills <= min(items, MOST_SKILLS) or items > MOST_ITEMS or seed < 0:
        raise InputError(
            f"simulate needs at least 1 person, 1 to {MOST_SKILLS} skills, from as many items as "
            f"skills up to {MOST_ITEMS:,}, and a seed of 0 or more"
        )
    if responses_per_person is not None and not 1 <= responses_per_person <= items:
        raise InputError(f"responses per person must be from 1 to the {items} items")
    rng, ticker = np.random.default_rng(seed), Ticker()
    truth = draw(items, skills, rng).as_family(family, rng)
    names, size = truth.q.skills, max(1, SHARD_CELLS // (responses_per_person or items))
    with FOLDER.replacing(out) as folder:
        write_table(truth.q.frame(), folder / "q_matrix.csv")
        write_table(truth.table(), folder / "truth/items.csv")
        correlation = pl.DataFrame({"skill": names, **dict(zip(names, truth.cov, strict=True))})
        write_table(correlation, folder / "truth/correlation.csv")
        (folder / FOLDER.marker).write_text(
            json.dumps(
                {
                    "design": design,
                    "family": family,
                    "persons": persons,
                    "responses_per_person": responses_per_person,
                    "seed": seed,
                }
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
