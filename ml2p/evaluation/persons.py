"""Sums over persons: likelihood, reliability, the spread of scores and aberrant answering."""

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
        self.count = self.aberrant = 0
        self.moments = torch.zeros(3, len(decoder.cov), dtype=torch.float64)
        self.histogram = torch.zeros(len(decoder.cov), BINS, dtype=torch.long)

    def add(self, block: Block, q: Posterior) -> None:
        self.count += len(block)
        self.aberrant += int((lz(block, q.mean) < ABERRANT).sum())
        mean, variance = q.mean.double(), q.cov.diagonal(dim1=1, dim2=2).double()
        self.moments += torch.stack([mean, mean.square(), variance]).sum(1).cpu()
        place = ((mean.T.cpu() / REACH + 1) * BINS / 2).clamp(0, BINS - 1).long()
        self.histogram.scatter_add_(1, place, torch.ones_like(place))

    def reliability(self) -> Tensor:
        """[K]: the variance of the scores, over that plus their mean error variance."""
        mean, square, error = self.moments / self.count
        return (square - mean**2) / (square - mean**2 + error)
