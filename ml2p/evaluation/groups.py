"""One group's abilities and difficulties, with the model's other parameters held."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from ml2p.vae.answers import MISSING, Answers, joined, uniform
from ml2p.vae.blocks import Block, blocks
from ml2p.vae.bounds import in_parts, weighted
from ml2p.vae.decoder import Decoder
from ml2p.vae.draws import Draws
from ml2p.vae.threads import each
from ml2p.vae.tied import encode

MOST_PERSONS = 50_000  # of a group: a larger one is sampled
PRIOR_PERSONS = 10  # a group's covariance starts as if so many had shown the population's
MOST_PASSES, SETTLED = 40, 0.003
PAIRS, TOLERANCE = 8, 0.1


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


class Group(NamedTuple):
    decoder: Decoder  # with the group's own difficulties, mean and covariance
    harder: Tensor  # [I] its difficulties less the model's
    variance: Tensor  # [I] their sampling variance: infinite for items that it did not take
    se_mean: Tensor  # [K]


def fit_group(model: Decoder, parts: list[Answers]) -> Group:
    """By EM, with a N(0, 1) prior on each change in difficulty. What the changes have in common
    is moved into the group's mean after each pass, which also makes EM quick."""
    group, persons, exact_passes = model, sum(map(len, parts)), 0
    draws = Draws(PAIRS, persons, len(model.cov), 0, model.a.device)
    for passes in range(MOST_PASSES):
        # The Gaussian posteriors serve until they have settled; the last passes weight draws.
        work = partial(_sums, draws=draws if exact_passes else None)
        found = each(work, blocks(parts, group.to("cpu", torch.float32)))
        weight, squares, first, second, cov, items = (
            torch.stack(x).sum(0) for x in zip(*found, strict=True)
        )
        gradient, curvature, information, spread = (items * (persons / weight)).T
        mean, harder = first / weight, group.b - model.b
        scatter = (second + cov) / weight - mean.outer(mean)
        unshrunk = harder + gradient / curvature.clamp(min=0.1)
        harder = harder + (gradient - harder) / (curvature.relu() + 1)
        common = ability_behind(model.a, harder, (curvature > 0).double())
        before, shrinkage = group, PRIOR_PERSONS / (persons + PRIOR_PERSONS)
        group = replace(
            model,
            b=model.b + harder - model.a @ common,
            mean=mean - common,
            cov=scatter.lerp(model.cov, shrinkage),
        )
        if exact_passes == 2:
            break
        moved = max((group.mean - before.mean).abs().max(), (group.cov - before.cov).abs().max())
        exact_passes += bool(exact_passes or moved < SETTLED or passes >= MOST_PASSES - 3)

    variance = (spread * (persons / weight) / information**2).where(information > 0, torch.inf)
    told = before.precision - before.precision @ (cov / weight) @ before.precision
    error = torch.linalg.inv(told + before.precision / persons).diagonal() * squares / weight**2
    return Group(group, unshrunk - model.a @ common, variance, error.sqrt())


def ability_behind(a: Tensor, harder: Tensor, weights: Tensor) -> Tensor:
    """[K]: the fall in ability that best explains why items seem harder."""
    return torch.linalg.solve(
        a.T * weights @ a + 0.1 * torch.eye(a.shape[1]), a.T @ (weights * harder)
    )


def _sums(block: Block, draws: Draws | None) -> list[Tensor]:
    q, given = encode(block, TOLERANCE), block.answers.weights
    w = torch.ones(len(block)).double() if given is None else given
    if draws:
        parts = [(b, weighted(b, p, draws[b.answers.keys])) for b, p in in_parts(block, q, PAIRS)]
        mean, cov = torch.cat([m.mean for _, m in parts]), torch.cat([m.cov for _, m in parts])
        skills = len(block.decoder.cov)
        by_b = torch.cat([b.person_gradients(moments.items)[:, skills] for b, moments in parts])
    else:
        mean, cov, by_b = q.mean, q.cov, -q.r
    told = q.w * (1 - q.w * block.variance(q.cov))  # less what the answer told about the person
    items = torch.stack([by_b, q.w, told, told * w[:, None]], 1) * w[:, None, None]
    mean = mean.double()
    moments = w @ mean, mean.T * w @ mean, (w.float()[:, None, None] * cov).sum(0).double()
    return [w.sum(), w @ w, *moments, block.by_item(items)]
