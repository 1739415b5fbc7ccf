"""The kinds of pass over a share of the persons. After each, all workers hold the same sums."""

from typing import NamedTuple

import torch
from torch import Tensor

from ml2p.training.effort import Effort
from ml2p.training.information import Addition, Information, empty_information
from ml2p.training.parameters import Parameters
from ml2p.training.progress import Errors
from ml2p.training.sampling import Sampling
from ml2p.training.share import Share
from ml2p.vae.answers import Answers, uniform
from ml2p.vae.blocks import Block, blocks
from ml2p.vae.bounds import Moments, in_parts, variational, weighted
from ml2p.vae.decoder import Decoder
from ml2p.vae.draws import Draws
from ml2p.vae.threads import each
from ml2p.vae.tied import encode

ENOUGH = 300  # of each answer in a sample, for its item's standard errors


class Sums(NamedTuple):
    """What a gradient needs from some persons, in float64."""

    items: Tensor  # [I, K + 1 + E]
    scatter: Tensor  # [K, K]

    @classmethod
    def of(cls, block: Block, moments: Moments, weights: Tensor, prior: Decoder) -> "Sums":
        centred, wide = moments.mean.double() - prior.mean, weights.double()
        scatter = centred.T * wide @ centred - wide.sum() * prior.cov
        scatter += (moments.cov.permute(1, 2, 0).flatten(0, 1) @ weights).view_as(scatter)
        return cls(block.total_gradient(moments.items.times(weights)), scatter)

    @classmethod
    def empty(cls, decoder: Decoder) -> "Sums":
        return cls(torch.zeros_like(decoder.items), torch.zeros_like(decoder.cov))

    def add(self, other: "Sums") -> None:
        self.items.add_(other.items)
        self.scatter.add_(other.scatter)


def elbo_pass(
    share: Share,
    parameters: Parameters,
    decoder: Decoder,
    effort: Effort,
    information: Information | None = None,
) -> Tensor:
    """The ELBO's gradient over all persons. They also go into `information`, if given."""

    def work(block: Block) -> tuple[Sums, Addition | None]:
        moments = variational(block, encode(block, effort.tolerance))
        weights = share.weights(block.answers)
        addition = information.prepare(block, moments, weights) if information else None
        return Sums.of(block, moments, weights, decoder), addition

    total = Sums.empty(decoder)
    for sums, add in each(work, blocks(share.answers, decoder.to(share.device, torch.float32))):
        total.add(sums)
        if add:
            add()
    if information:
        information.finish(share.team)
    return share.team.sum(parameters.gradient(decoder, *total))


class Weighing(NamedTuple):
    """What importance weighting finds in a sample, scaled up to all persons."""

    gradient: Tensor
    correction: Tensor  # the gradient less the ELBO's
    noise: Tensor  # one draw of the correction's sampling error: the difference of two halves
    information: Information
    spread: Information | None  # with sampling weights, the variance of the gradient

    def standard_errors(self) -> Errors:
        return self.information.standard_errors(self.spread)


def weighted_pass(
    share: Share, parameters: Parameters, decoder: Decoder, effort: Effort
) -> Weighing:
    sample, informing = (Sampling(share, r, ENOUGH) for r in (effort.rate, effort.information_rate))
    # A small sample of a large set only steers the next steps, and blocks by item do that better.
    trusted = share.persons * (1 if informing.rate == 1 else informing.rate / 3)
    information = empty_information(parameters, decoder, trusted)
    spread = type(information)(parameters, decoder) if share.is_weighted else None
    draws = Draws(
        effort.pairs, round(sample.rate * share.persons), len(decoder.cov), share.seed, share.device
    )

    def sides(answers: Answers) -> Tensor:
        """For each person: 1 in the sample's second half, plus 2 in the information's sample."""
        return (uniform(answers.keys, share.seed + 1) < 0.5) + 2 * informing.holds(answers)

    def work(block: Block) -> tuple[int, Sums, Sums, list[Addition]]:
        q, exact, additions = encode(block, effort.tolerance), Sums.empty(decoder), []
        informs, half = divmod(int(sides(block.answers[:1])), 2)
        for part, part_q in in_parts(block, q, effort.pairs):
            moments = weighted(part, part_q, draws[part.answers.keys])
            exact.add(Sums.of(part, moments, sample.weights(part.answers), decoder))
            if informs:
                weights = informing.weights(part.answers)
                additions.append(information.prepare(part, moments, weights))
            if informs and spread:
                weights = weights * share.weights(part.answers)
                additions.append(spread.prepare(part, moments, weights))
        rough = Sums.of(block, variational(block, q), sample.weights(block.answers), decoder)
        return half, exact, rough, additions

    split = (part[side == n] for part in sample for side in [sides(part)] for n in range(4))
    exact, rough = ([Sums.empty(decoder) for _ in range(2)] for _ in range(2))
    for half, its_exact, its_rough, additions in each(
        work, blocks(split, decoder.to(share.device, torch.float32))
    ):
        exact[half].add(its_exact)
        rough[half].add(its_rough)
        for add in additions:
            add()
    for matrix in filter(None, (information, spread)):
        matrix.finish(share.team)
    gradients = torch.stack([parameters.gradient(decoder, *sums) for sums in exact + rough])
    exact_halves, rough_halves = share.team.sum(gradients).chunk(2)
    first, second = exact_halves - rough_halves
    return Weighing(exact_halves.sum(0), first + second, first - second, information, spread)
