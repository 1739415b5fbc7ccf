"""Putting a new fit on an earlier model's scale, and finding the items that drifted.

A free fit calls its own cohort mean 0 and SD 1. Abilities on the earlier scale are
stretch * theta + shift, so a = a' / stretch and b = b' + a . shift.
"""

from collections.abc import Collection
from copy import deepcopy
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ml2p.alignment import Items, align
from ml2p.data.q_matrix import QMatrix
from ml2p.errors import InputError, listed
from ml2p.model import Link, Model
from ml2p.training.tally import Tally
from ml2p.vae.curves import curves_at
from ml2p.vae.decoder import Decoder
from ml2p.vae.draws import population_points

FEWEST_ANCHORS = 2  # for each skill that both models have
SIGNIFICANT = 0.007  # the p-value of a z of 2.7
MATERIAL = 0.05  # RMS change in a response curve
HUBER = 1.345


class LinkError(InputError):
    """The models share too little to be put on one scale."""


def link(model: Model, reference: Model, dropped: Collection[str] = ()) -> Model:
    """The model on the reference's scale. The reference's other items are carried over, except
    the `dropped` ones: those that have new data and were taken out of the Q-matrix."""
    if model.config.model.family != reference.config.model.family:
        raise LinkError("cannot link models of different families (model.family)")
    model = _with_retired(model, reference, dropped)
    width = max(m.estimate.decoder.shape.shape[1] for m in (model, reference))
    earlier, fitted = align(reference, model.q, width), Items.of(model, width)
    loads = torch.tensor(model.q.loads)
    shared, is_old = earlier.same & model.estimated, earlier.skills >= 0
    new, old = fitted, earlier.items
    if model.config.model.family == "graded":
        # An item's first threshold may be another one in each model: go by the surest in both.
        variance, surest = (new.threshold_variances() + old.threshold_variances()).min(1)
        new, old, shared = new.about(surest), old.about(surest), shared & variance.isfinite()
    earlier_b = (old.b + (fitted.b - new.b)).where(shared, torch.nan)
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
    new, old = new.take(shared), old.take(shared)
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
    network = deepcopy(model.estimate.network)
    if network:
        network.stretch.copy_(stretch)
        network.shift.copy_(shift)
    estimate = replace(items.replacing(model.estimate, cohort), network=network)
    blank = torch.full_like(items.b, torch.nan)
    record = Link(
        mean, cov, earlier_b,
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

    def padded(x: Tensor) -> Tensor:
        return torch.cat([x, x.new_zeros(len(loads), *x.shape[1:])])

    estimate = Items(*map(padded, Items.of(model))).replacing(estimate, estimate.decoder)
    estimate = replace(estimate, tally=Tally(padded(estimate.tally.table)))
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
    change = torch.column_stack([new.a - old.a, new.b - old.b, new.shape - old.shape])
    variance = torch.column_stack(
        [new.var_a + old.var_a, new.var_b + old.var_b, new.var_shape + old.var_shape]
    )
    tested = (variance > 0) & variance.isfinite() & change.isfinite()
    squares = (change**2 / variance).where(tested, 0).sum(1)
    return torch.special.gammaincc(tested.sum(1).double() / 2, squares / 2)


def _uniform_answers(old: Items, tally: Tally, cohort: Decoder) -> tuple[Tensor, Tensor]:
    """For items whose answers are all the same: how far that is from the expected proportion,
    and its probability. For the others, 0 and 1."""
    chances = torch.stack(curves_at(old.under(cohort), population_points(cohort, 512)).chances)
    (most, score), answers = tally.counts.max(1), tally.counts.sum(1)
    gap = (1 - chances.mean(1).gather(0, score[None])[0]) * (most == answers)
    return gap, (1 - gap) ** answers


def _movement(new: Items, old: Items, prior: Decoder) -> Tensor:
    """The RMS change in each item's expected score, as a share of its highest."""
    now, before = (curves_at(x.under(prior), population_points(prior, 512)) for x in (new, old))
    change = now.credit * now.highest - before.credit * before.highest
    return change.square().mean(0).sqrt() / now.highest.maximum(before.highest)
