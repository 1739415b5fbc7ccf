"""The two kinds of pass over a share of the persons. After each, all workers hold the same sums."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from ml2p.training.effort import Effort
from ml2p.training.information import Information, empty_information
from ml2p.training.parameters import Parameters
from ml2p.training.share import Share
from ml2p.vae.answers import Answers
from ml2p.vae.blocks import Block, blocks
from ml2p.vae.bounds import Moments, in_parts, variational, weighted
from ml2p.vae.decoder import Decoder
from ml2p.vae.draws import Draws
from ml2p.vae.tied import Posterior, encode


class Sums:
    """What a gradient needs from persons, accumulated in float64."""

    def __init__(self, parameters: Parameters, decoder: Decoder) -> None:
        self.parameters, self.decoder = parameters, decoder
        self.items = decoder.a.new_zeros(len(decoder.b), len(decoder.cov) + 1)
        self.scatter = torch.zeros_like(decoder.cov)

    def add(self, block: Block, moments: Moments) -> None:
        centred = moments.mean.double() - self.decoder.mean
        self.scatter += centred.T @ centred + moments.cov.sum(0) - len(block) * self.decoder.cov
        self.items += block.total_gradient(moments.items)

    def gradient(self) -> Tensor:
        return self.parameters.gradient(self.decoder, self.items, self.scatter)


def _encoded(
    answers: Iterable[Answers], decoder: Decoder, effort: Effort
) -> Iterator[tuple[Block, Posterior]]:
    for block in blocks(answers, decoder.to(decoder.a.device, torch.float32)):
        yield block, encode(block, effort.tolerance)


def elbo_pass(
    share: Share,
    parameters: Parameters,
    decoder: Decoder,
    effort: Effort,
    information: Information | None = None,
) -> Tensor:
    """The ELBO's gradient over all persons. They also go into `information`, if given."""
    sums = Sums(parameters, decoder)
    for block, q in _encoded(share.answers, decoder, effort):
        moments = variational(block, q)
        sums.add(block, moments)
        if information:
            information.add(block, moments)
    if information:
        information.finish(share.persons, share.team)
    return share.team.sum(sums.gradient())


class Weighing(NamedTuple):
    """What importance weighting finds in a sample, scaled up to all persons."""

    gradient: Tensor
    correction: Tensor  # the gradient less the ELBO's
    noise: Tensor  # one draw of the correction's sampling error: the difference of two halves
    information: Information


def weighted_pass(
    share: Share, parameters: Parameters, decoder: Decoder, effort: Effort
) -> Weighing:
    rate, informing = effort.rate, effort.information_rate
    information = empty_information(parameters, decoder, informing * share.persons)
    draws = Draws(
        effort.pairs, round(rate * share.persons), len(decoder.cov), share.seed, share.device
    )
    total = decoder.b.new_zeros(3, parameters.size)
    for low, high in pairwise(sorted({0, informing, rate / 2, rate})):
        exact, rough = Sums(parameters, decoder), Sums(parameters, decoder)
        for block, q in _encoded(share.between(low, high), decoder, effort):
            rough.add(block, variational(block, q))
            for part, part_q in in_parts(block, q, effort.pairs):
                moments = weighted(part, part_q, draws[part.keys])
                exact.add(part, moments)
                if high <= informing:
                    information.add(part, moments)
        gradient = exact.gradient()
        correction = gradient - rough.gradient()
        total += torch.stack([gradient, correction, correction if low < rate / 2 else -correction])
    information.finish(share.persons, share.team)
    gradient, correction, noise = share.team.sum(total) / rate
    return Weighing(gradient, correction, noise, information)
