"""Putting a new fit on an earlier model's scale, and finding the items that drifted.

A free fit calls its own cohort mean 0 and SD 1. Abilities on the earlier scale are
stretch * theta + shift, so a = a' / stretch and b = b' + a . shift.
"""

from collections.abc import Collection
from copy import deepcopy
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ml2p.data.q_matrix import QMatrix
from ml2p.errors import InputError, listed
from ml2p.model import Link, Model
from ml2p.training.tally import Tally
from ml2p.vae.decoder import Decoder
from ml2p.vae.draws import population_points

FEWEST_ANCHORS = 2  # for each skill that both models have
SIGNIFICANT = 0.007  # the p-value of a z of 2.7
MATERIAL = 0.05  # RMS change in a response curve
HUBER = 1.345


class LinkError(InputError):
    """The models share too little to be put on one scale."""


class Items(NamedTuple):
    """Item parameters with their sampling variances, zero where not estimated."""

    a: Tensor  # [I, K]
    b: Tensor  # [I]
    var_a: Tensor
    var_b: Tensor
    ab: Tensor  # [I, K] the covariance of each a with its item's b

    @classmethod
    def of(cls, model: Model) -> "Items":
        decoder, errors = model.estimate.decoder, model.estimate.errors
        return cls(
            decoder.a,
            decoder.b,
            errors.a.nan_to_num() ** 2,
            errors.b.nan_to_num() ** 2,
            model.estimate.ab,
        )

    def take(self, rows: Tensor) -> "Items":
        return Items(*(x[rows] for x in self))

    def moved(self, stretch: Tensor, shift: Tensor) -> "Items":
        a, var_a, ab = self.a / stretch, self.var_a / stretch**2, self.ab / stretch
        var_b = (self.var_b + 2 * ab @ shift + var_a @ shift**2).maximum(self.var_b / 4)
        return Items(a, self.b + a @ shift, var_a, var_b, ab + var_a * shift)


class Earlier(NamedTuple):
    """An earlier model's items and prior, laid out by a new Q-matrix's items and skills."""

    items: Items
    same: Tensor  # [I] bool: the earlier model estimated the item, with the same skills
    skills: Tensor  # [K] each skill's position in the earlier model, or -1


def align(reference: Model, q: QMatrix) -> Earlier:
    def positions(names: tuple[str, ...], among: tuple[str, ...]) -> Tensor:
        index = {name: position for position, name in enumerate(among)}
        return torch.tensor([index.get(name, -1) for name in names])

    rows, skills = positions(q.items, reference.q.items), positions(q.skills, reference.skills)

    def laid_out(x: Tensor) -> Tensor:
        return x[rows] if x.ndim == 1 else x[rows][:, skills] * (skills >= 0)

    loads = torch.from_numpy(reference.q.loads)
    same = (laid_out(loads) == torch.from_numpy(q.loads)).all(1) & (
        laid_out(loads).sum(1) == loads[rows].sum(1)
    )
    return Earlier(
        Items(*map(laid_out, Items.of(reference))),
        same & (rows >= 0) & reference.estimated[rows],
        skills,
    )


def warm_start(guess: Decoder, q: QMatrix, reference: Model) -> Decoder:
    """A first guess, with the earlier model's values for the items that it shares."""
    earlier, cohort = align(reference, q), reference.estimate.decoder
    is_shared = earlier.skills >= 0
    sd = cohort.cov.diagonal().sqrt()[earlier.skills].where(is_shared, 1)
    stretch = guess.cov.diagonal().sqrt() / sd if reference.config.model.family != "1pl" else sd**0
    items = earlier.items.moved(stretch, guess.mean - stretch * cohort.mean[earlier.skills])
    used = earlier.same & guess.a.any(1)
    return replace(guess, a=items.a.where(used[:, None], guess.a), b=items.b.where(used, guess.b))


def link(model: Model, reference: Model, dropped: Collection[str] = ()) -> Model:
    """The model on the reference's scale. The reference's other items are carried over, except
    the `dropped` ones: those that have new data and were taken out of the Q-matrix."""
    if model.config.model.family != reference.config.model.family:
        raise LinkError("cannot link models of different families (model.family)")
    model = _with_retired(model, reference, dropped)
    earlier, fitted, loads = (
        align(reference, model.q),
        Items.of(model),
        torch.from_numpy(model.q.loads),
    )
    shared, is_old = earlier.same & model.estimated, earlier.skills >= 0
    if (gone := set(reference.skills) - set(model.skills)) and not is_old.all():
        raise LinkError(
            f"cannot link skills {listed(model.q.skills_where((~is_old).numpy()))}: they are new, "
            f"and {listed(sorted(gone))} are gone. If they were renamed, restore the names"
        )
    few = is_old & (loads[shared].sum(0) < FEWEST_ANCHORS)
    if names := model.q.skills_where(few.numpy()):
        raise LinkError(
            f"cannot link skills {listed(names)}: each needs "
            f"{FEWEST_ANCHORS} items that both models estimated, with unchanged names and skills"
        )
    mean, cov = _reference_prior(model, reference, earlier.skills)
    new, old = fitted.take(shared), earlier.items.take(shared)
    drifted = torch.zeros_like(new.b, dtype=torch.bool)
    for _ in range(10):  # until the same items are left out
        kept = ~drifted
        if (loads[shared][kept].sum(0) == 0)[is_old].any():
            break
        stretch, shift = _transformation(new.take(kept), old.take(kept))
        cohort = model.estimate.decoder
        cohort = replace(
            cohort, mean=stretch * cohort.mean + shift, cov=cohort.cov * stretch.outer(stretch)
        )
        priors = cohort, replace(cohort, mean=mean, cov=cov)
        movement = torch.maximum(
            *(_movement(new.moved(stretch, shift), old, prior) for prior in priors)
        )
        drifted = (_p_values(new.moved(stretch, shift), old) < SIGNIFICANT) & (movement >= MATERIAL)
        if drifted.equal(~kept):
            break

    # An item that cannot be estimated keeps its parameters, unless its answers contradict them.
    tally, unfitted = model.estimate.tally, earlier.same & ~model.estimated
    gap, p_value = _uniform_answers(earlier.items, tally, cohort)
    broken = unfitted & (p_value < SIGNIFICANT) & (gap >= MATERIAL)
    carried = unfitted & ~broken & (tally.originals == torch.arange(len(broken)))
    items = fitted.moved(stretch, shift)
    for mine, theirs in zip(items, earlier.items, strict=True):
        mine[carried] = theirs[carried]
    se_a, se_b = (v.sqrt().where(v > 0, torch.nan) for v in (items.var_a, items.var_b))
    network = deepcopy(model.estimate.network)
    if network:
        network.stretch.copy_(stretch)
        network.shift.copy_(shift)
    estimate = replace(
        model.estimate,
        decoder=replace(cohort, a=items.a, b=items.b),
        errors=replace(model.estimate.errors, a=se_a, b=se_b),
        ab=items.ab,
        network=network,
    )
    blank = torch.full_like(items.b, torch.nan)
    record = Link(
        mean, cov, earlier.items.b.where(shared, blank),
        gap.where(broken, blank).masked_scatter(shared, movement),
        broken.masked_scatter(shared, drifted), carried,
    )  # fmt: skip
    return replace(model, estimate=estimate, link=record)


def _with_retired(model: Model, reference: Model, dropped: Collection[str]) -> Model:
    """The model with a blank row for each earlier item that its Q-matrix no longer lists."""
    q, old, estimate = model.q, reference.q, model.estimate
    gone = ~np.isin(old.items, [*q.items, *dropped]) & reference.estimated.numpy()
    gone &= ~old.loads[:, ~np.isin(old.skills, q.skills)].any(1)
    loads = np.zeros((gone.sum(), len(q.skills)), bool)
    for k, skill in enumerate(q.skills):
        loads[:, k] = skill in old.skills and old.loads[gone, old.skills.index(skill)]

    def padded(x: Tensor, value: float = 0) -> Tensor:
        return torch.cat([x, x.new_full((len(loads), *x.shape[1:]), value)])

    decoder, errors = (
        replace(d, a=padded(d.a, value), b=padded(d.b, value))
        for d, value in ((estimate.decoder, 0), (estimate.errors, torch.nan))
    )
    estimate = replace(
        estimate,
        decoder=decoder,
        errors=errors,
        ab=padded(estimate.ab),
        tally=Tally(padded(estimate.tally.table)),
    )
    return replace(
        model,
        q=QMatrix((*q.items, *old.items_where(gone)), q.skills, np.vstack([q.loads, loads])),
        estimate=estimate,
    )


def _reference_prior(model: Model, reference: Model, skills: Tensor) -> tuple[Tensor, Tensor]:
    """The earlier scoring prior. With new skills, its scale and the new correlations."""
    prior, fitted, is_old = reference.scorer.reference, model.estimate.decoder, skills >= 0
    mean = prior.mean[skills].where(is_old, fitted.mean)
    if is_old.all():
        return mean, prior.cov[skills][:, skills]
    sd = prior.cov.diagonal()[skills].where(is_old, fitted.cov.diagonal()).sqrt()
    return mean, fitted.correlation * sd.outer(sd)


def _transformation(new: Items, old: Items) -> tuple[Tensor, Tensor]:
    """The stretch and shift that best turn `new` into `old`, by Huber's robust weights."""
    stretch, shift = new.a.new_ones(new.a.shape[1]), new.a.new_zeros(new.a.shape[1])
    for _ in range(30):
        moved = new.moved(stretch, shift)
        variance = moved.var_a + old.var_a
        free = variance > 0
        # Weighting by the pooled estimate, whose error is unrelated to the difference, avoids the
        # attenuation of regressing one noisy estimate on another.
        pooled = ((moved.a * old.var_a + old.a * moved.var_a) / variance).where(free, old.a)
        weight = torch.zeros_like(variance)
        weight[free] = _huber((moved.a - old.a)[free], variance[free]) * pooled[free]
        ratio = ((weight * moved.a).sum(0) + 1e-9) / ((weight * old.a).sum(0) + 1e-9)
        stretch = (stretch * ratio).clamp(0.05, 20)

        moved = new.moved(stretch, shift)
        weighted = pooled.T * _huber(old.b - moved.b, moved.var_b + old.var_b)
        shift = shift + torch.linalg.pinv(weighted @ pooled, hermitian=True) @ (
            weighted @ (old.b - moved.b)
        )
    return stretch, shift


def _huber(difference: Tensor, variance: Tensor) -> Tensor:
    z = difference.abs() / variance.sqrt()
    scale = (1.483 * z.nanmedian()).clamp(min=1e-6)
    return (HUBER * scale / z).clamp(max=1) / variance


def _p_values(new: Items, old: Items) -> Tensor:
    """Wald tests that each item's parameters are unchanged."""
    var_a = new.var_a + old.var_a
    squares = ((new.a - old.a) ** 2 / var_a).where(var_a > 0, 0).sum(1)
    squares += (new.b - old.b) ** 2 / (new.var_b + old.var_b)
    return torch.special.gammaincc(((var_a > 0).sum(1) + 1).double() / 2, squares / 2)


def _uniform_answers(old: Items, tally: Tally, cohort: Decoder) -> tuple[Tensor, Tensor]:
    """For items whose answers are all right or all wrong: how far that is from the expected
    proportion, and its probability. For the others, 0 and 1."""
    p = (population_points(cohort, 512) @ old.a.T - old.b).sigmoid().mean(0)
    wrong, right = tally.counts.T
    gap = torch.where(wrong == 0, 1 - p, p) * (wrong * right == 0)
    return gap, (1 - gap) ** (wrong + right)


def _movement(new: Items, old: Items, prior: Decoder) -> Tensor:
    theta = population_points(prior, 512)
    change = (theta @ new.a.T - new.b).sigmoid() - (theta @ old.a.T - old.b).sigmoid()
    return change.square().mean(0).sqrt()
