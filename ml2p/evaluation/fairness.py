"""Each group's abilities, and items that are harder for one group than ability explains.

A difference in ability moves every difficulty by a . difference; what is left over is bias.
"""

from dataclasses import dataclass, replace

import polars as pl
import torch
from torch import Tensor

from ml2p.errors import Findings, counted, listed
from ml2p.evaluation.groups import Group, GroupSamples, ability_behind, fit_group
from ml2p.model import Model
from ml2p.vae.curves import curves_at
from ml2p.vae.draws import population_points

FEWEST_PERSONS = 100  # of a group
LARGEST_SE = 0.8  # logits: an item whose difficulty in a group is less sure is not tested
FALSE_DISCOVERIES = 0.05  # the expected share of false ones among the significant differences
MATERIAL = 0.25  # logits
SUSPECT = 2.5  # a z that keeps an item out of the estimate of a difference in ability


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
    decoder = model.estimate.decoder
    fits = {name: fit_group(decoder, named[name].parts) for name in names if name not in small}
    reference, *others = fits
    tests = {name: _differences(decoder.a, fits[name], fits[reference]) for name in others}
    suspect = torch.stack([left_out for _, _, left_out in tests.values()]).any(0)
    groups, items = [], []
    for name, fit in fits.items():
        taken, own = fit.variance.isfinite(), fit.decoder
        mean = own.mean - ability_behind(decoder.a, fit.harder, ~suspect / (1 + fit.variance))
        numbers = {"mean": mean, "se_mean": fit.se_mean, "sd": own.cov.diagonal().sqrt()}
        measured = (decoder.a[taken] > 0).any(0)
        who = {"group": name, "persons": named[name].persons, "skill": model.skills}
        groups.append(_table(who, {k: x.where(measured, torch.nan) for k, x in numbers.items()}))
    for name, (shift, se, _) in tests.items():
        numbers = {"shift": shift, "se_shift": se, "effect": _effect(fits[name], shift)}
        numbers["p"] = 2 * torch.special.ndtr(-(shift / se).abs())
        items.append(_table({"item": model.q.items, "group": name}, numbers))
        if untested := model.q.items_where((se.isnan() & model.estimated).numpy()):
            findings.add(
                "warning",
                f"{counted(len(untested), 'item')} not tested for bias, for too few answers in "
                f"group {name} or {reference}: {listed(untested, 5)}",
            )
    return Fairness(reference, pl.concat(groups), _flagged(pl.concat(items).drop_nulls("p")))


def _differences(a: Tensor, group: Group, reference: Group) -> tuple[Tensor, Tensor, Tensor]:
    """[I]: how much harder each item is than the other items' difference in ability explains; its
    standard error, NaN if it cannot be tested; and whether it was left out of that difference.

    The most suspect item is left out, again and again, as long as most items remain.
    """
    harder, variance = group.harder - reference.harder, group.variance + reference.variance
    tested = group.variance.maximum(reference.variance) < LARGEST_SE**2
    weights = (1 / variance).where(tested, 0)
    while True:
        cov = torch.linalg.pinv(a.T * weights @ a, hermitian=True)
        fitted = ((a @ cov) * a).sum(1)
        rest = 1 - weights * fitted  # zero where only this item tells that ability
        shift = (harder - a @ (cov @ (a.T @ (weights * harder)))) / rest
        se = (variance + fitted / rest).sqrt().where(tested & (rest > 1e-6), torch.nan)
        z, worst = (shift / se).abs().nan_to_num().where(weights > 0, 0).max(0)
        if z < SUSPECT or weights.count_nonzero() <= tested.sum() / 2:
            return shift, se, tested & (weights == 0)
        weights[worst] = 0


def _effect(group: Group, shift: Tensor) -> Tensor:
    """What the shift does to the group's mean score, as a share of each item's highest."""
    own, theta = group.decoder, population_points(group.decoder, 512)
    unbiased = replace(own, b=own.b - shift)
    return (curves_at(own, theta).credit - curves_at(unbiased, theta).credit).mean(0)


def _table(labels: dict[str, object], numbers: dict[str, Tensor]) -> pl.DataFrame:
    return pl.DataFrame(labels | {name: x.numpy() for name, x in numbers.items()}, nan_to_null=True)


def _flagged(dif: pl.DataFrame) -> pl.DataFrame:
    """With Benjamini and Hochberg's q, over all items and groups."""
    q = (pl.col("p") * pl.len() / pl.int_range(1, pl.len() + 1)).cum_min(reverse=True)
    dif = dif.sort("p", maintain_order=True).with_columns(q=q)
    flagged = (pl.col("q") <= FALSE_DISCOVERIES) & (pl.col("shift").abs() >= MATERIAL)
    return dif.select("item", "group", flagged.alias("flagged"), pl.exclude("item", "group"))
