"""Sums over persons: reliability, the spread of scores and aberrant answering."""

import torch
from torch import Tensor

from ml2p.scoring import lz
from ml2p.vae.blocks import Block
from ml2p.vae.decoder import Decoder
from ml2p.vae.tied import Posterior

ABERRANT = -3.0  # lz
BINS, REACH = 32, 4.0  # the histogram of scores covers plus and minus this


class PersonSums:
    def __init__(self, decoder: Decoder) -> None:
        self.counts = torch.zeros(2, dtype=torch.long)  # all persons, and the aberrant ones
        self.moments = torch.zeros(4, len(decoder.cov), dtype=torch.float64)
        self.histogram = torch.zeros(len(decoder.cov), BINS, dtype=torch.long)

    @property
    def totals(self) -> list[Tensor]:
        return [self.counts, self.moments, self.histogram]

    def of(self, block: Block, q: Posterior, weights: Tensor) -> list[Tensor]:
        """What a block adds to `totals`."""
        counts = torch.tensor([len(block), int((lz(block, q.mean) < ABERRANT).sum())])
        mean, variance = q.mean.double(), q.cov.diagonal(dim1=1, dim2=2).double()
        moments = weights @ torch.stack([mean**0, mean, mean.square(), variance])
        place = ((mean.T.cpu() / REACH + 1) * BINS / 2).clamp(0, BINS - 1).long()
        histogram = torch.zeros_like(self.histogram).scatter_add_(1, place, torch.ones_like(place))
        return [counts, moments.cpu(), histogram]

    def reliability(self) -> Tensor:
        """[K]: the variance of the scores, over that plus their mean error variance."""
        _, mean, square, error = self.moments / self.moments[0]
        return (square - mean**2) / (square - mean**2 + error)
