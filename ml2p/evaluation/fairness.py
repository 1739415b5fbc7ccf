"""Each group's abilities, and items that are harder for one group than ability explains.

With the model's discriminations held, each group gets its own difficulties and covariance. A
difference in ability moves every difficulty by a . difference; what is left over is bias.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import polars as pl
import torch
from torch import Tensor

from ml2p.errors import Findings, listed
from ml2p.model import Model
from ml2p.training.design import Design
from ml2p.training.loop import train_tied
from ml2p.training.progress import Estimate
from ml2p.training.share import Share
from ml2p.vae.answers import MISSING, Answers, joined, uniform
from ml2p.vae.curves import curves_at
from ml2p.vae.draws import population_points

FEWEST_PERSONS, MOST_PERSONS = 100, 50_000  # of a group: a larger one is sampled
FALSE_DISCOVERIES = 0.05  # the expected share of false ones among the significant differences
MATERIAL = 0.25  # logits
SUSPECT = 2.5  # a z that keeps an item out of the estimate of a difference in ability


@dataclass
class _Sample:
    persons: int = 0
    rate: float = 1.0
    parts: list[Answers] = field(default_factory=list)

    def add(self, other: "_Sample") -> None:
        self.persons, rate = self.persons + other.persons, self.rate
        while self.persons * self.rate > MOST_PERSONS:
            self.rate /= 2
        self.parts = self.parts if rate == self.rate else self._thinned(self.parts)
        self.parts += self._thinned(other.parts)

    def _thinned(self, parts: list[Answers]) -> list[Answers]:
        return list(joined(part[uniform(part.keys, seed=-2) < self.rate] for part in parts))


class GroupSamples:
    """Of each group, a sample that does not depend on the order in which persons come."""

    def __init__(self) -> None:
        self.by_code: dict[int, _Sample] = {}

    def add(self, answers: Answers) -> None:
        for code in [] if answers.groups is None else set(answers.groups.tolist()) - {MISSING}:
            own = answers[torch.as_tensor(answers.groups == code)]
            self.by_code.setdefault(code, _Sample()).add(_Sample(len(own), parts=[own]))

    def merge(self, other: "GroupSamples") -> None:
        for code, sample in other.by_code.items():
            self.by_code.setdefault(code, _Sample()).add(sample)


@dataclass(frozen=True)
class Fairness:
    reference: str  # the largest group, which the others are compared with
    groups: pl.DataFrame  # group, persons, skill, mean, se_mean, sd
    dif: pl.DataFrame  # item, group, flagged, shift, se_shift, effect, p, q


def compare(model: Model, samples: GroupSamples, findings: Findings) -> Fairness | None:
    """None unless two groups are large enough."""
    named = {findings.groups[code]: sample for code, sample in samples.by_code.items()}
    names = sorted(named, key=lambda name: (-named[name].persons, name))
    if small := [name for name in names if named[name].persons < FEWEST_PERSONS]:
        findings.add("warning", f"groups of under {FEWEST_PERSONS}, not compared: {listed(small)}")
    if len(names) - len(small) < 2:
        if names:
            findings.add("warning", "no item was tested for bias: that needs two groups")
        return None
    fits = {name: _fitted(model, named[name].parts) for name in names if name not in small}
    decoder, reference = model.estimate.decoder, fits[names[0]]
    origin = _explained(decoder.a, decoder.b - reference.decoder.b, reference.errors.b**2, False)
    groups, items = [], []
    for name, fit in fits.items():
        variance = reference.errors.b**2 + fit.errors.b**2
        gap = _explained(decoder.a, reference.decoder.b - fit.decoder.b, variance, True)
        own = _explained(decoder.a, decoder.b - fit.decoder.b, fit.errors.b**2, False)
        mean, spread = decoder.mean + origin.ability + gap.ability, fit.decoder.cov.diagonal()
        measured = (decoder.a[fit.errors.b.isfinite()] > 0).any(0)
        numbers = {
            "mean": mean,
            "se_mean": (own.cov.diagonal() + spread / fit.persons).sqrt(),
            "sd": spread.sqrt(),
        }
        who = {"group": name, "persons": named[name].persons, "skill": model.skills}
        groups.append(_table(who, {k: x.where(measured, torch.nan) for k, x in numbers.items()}))
        if fit is not reference:
            table = {
                "shift": -gap.residual,
                "se_shift": gap.se,
                "effect": _effect(fit, -gap.residual),
            }
            table["p"] = 2 * torch.special.ndtr(-(gap.residual / gap.se).abs())
            items.append(_table({"item": model.q.items, "group": name}, table))
    return Fairness(names[0], pl.concat(groups), _flagged(pl.concat(items).drop_nulls("p")))


def _fitted(model: Model, parts: list[Answers]) -> Estimate:
    share = Share.of(parts, len(model.q.items), model.config.seed)
    share = replace(share, answers=[part.only(share.tally.estimable) for part in parts])
    design = Design(torch.tensor(model.q.loads), rasch=True)
    return train_tied(share, design, model.estimate.decoder)


class _Explained(NamedTuple):
    ability: Tensor  # [K]
    cov: Tensor  # [K, K] its sampling covariance
    residual: Tensor  # [I] each item's, when the ability is estimated without it
    se: Tensor  # [I] NaN where the item cannot be tested


def _explained(a: Tensor, easier: Tensor, variance: Tensor, purify: bool) -> _Explained:
    """The ability that best explains how much easier the items are. With `purify`, the most
    suspect item is left out, again and again, as long as most items remain."""
    tested = variance.isfinite()
    weights = (1 / variance).where(tested, 0)
    while True:
        cov = torch.linalg.pinv(a.T * weights @ a, hermitian=True)
        ability, fitted = cov @ (a.T @ (weights * easier)), ((a @ cov) * a).sum(1)
        rest = 1 - weights * fitted  # zero where only this item tells that ability
        residual = (easier - a @ ability) / rest
        se = (variance + fitted / rest).sqrt().where(tested & (rest > 1e-6), torch.nan)
        z, worst = (residual / se).abs().nan_to_num().where(weights > 0, 0).max(0)
        if not purify or z < SUSPECT or weights.count_nonzero() <= tested.sum() / 2:
            return _Explained(ability, cov, residual, se)
        weights[worst] = 0


def _effect(fit: Estimate, shift: Tensor) -> Tensor:
    """What the shift does to the group's mean score, as a share of each item's highest."""
    theta, unbiased = (
        population_points(fit.decoder, 512),
        replace(fit.decoder, b=fit.decoder.b - shift),
    )
    return (curves_at(fit.decoder, theta).credit - curves_at(unbiased, theta).credit).mean(0)


def _table(labels: dict[str, object], numbers: dict[str, Tensor]) -> pl.DataFrame:
    return pl.DataFrame(labels | {name: x.numpy() for name, x in numbers.items()}, nan_to_null=True)


def _flagged(dif: pl.DataFrame) -> pl.DataFrame:
    """With Benjamini and Hochberg's q, over all items and groups."""
    q = (pl.col("p") * pl.len() / pl.int_range(1, pl.len() + 1)).cum_min(reverse=True)
    dif = dif.sort("p", maintain_order=True).with_columns(q=q)
    flagged = (pl.col("q") <= FALSE_DISCOVERIES) & (pl.col("shift").abs() >= MATERIAL)
    return dif.select("item", "group", flagged.alias("flagged"), pl.exclude("item", "group"))
