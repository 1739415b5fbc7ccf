"""Response curves for any family: the chance of every score, not only of the one given."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from ml2p.vae.answers import Answers
from ml2p.vae.blocks import Block, Dense
from ml2p.vae.decoder import Decoder
from ml2p.vae.tied import curve

LEAST_CHANCE = 1e-7
NOBODY = Answers(torch.zeros(0, 0, dtype=torch.int8), torch.zeros(0, dtype=torch.long))


@dataclass(frozen=True)
class Curves:
    """For [n, L] logits. A credit is a score as a share of its item's highest."""

    reached: list[Tensor]  # the chance of a score of at least 1, 2 and so on
    slopes: list[Tensor]  # their derivatives by the logit, if it has a variance
    highest: Tensor  # [n, L] or [L]

    @classmethod
    def of(cls, block: Block, z: Tensor, v: Tensor | None = None) -> "Curves":
        """At a block's logits, or averaged over logits N(z, v)."""
        decoder = block.decoder
        logits = [z] if decoder.steps is None else [z - block.lookup(s) for s in decoder.steps.T]
        if v is None:
            reached, slopes = [x.sigmoid() for x in logits], []
        else:
            reached, slopes = map(list, zip(*(curve(x, v) for x in logits), strict=True))
        if decoder.guessing is not None:
            c = block.lookup(decoder.guessing[:, 0])
            reached, slopes = [c + (1 - c) * reached[0]], [(1 - c) * s for s in slopes]
        return cls(reached, slopes, block.lookup(decoder.highest))

    @cached_property
    def chances(self) -> list[Tensor]:
        """Of a score of exactly 0, 1 and so on."""
        return [p.clamp(min=LEAST_CHANCE) for p in _differences([1, *self.reached])]

    @cached_property
    def credit(self) -> Tensor:
        """The expected credit."""
        return sum(self.reached[1:], self.reached[0]) / self.highest

    def moments(self) -> tuple[Tensor, Tensor]:
        """The credit's second and fourth moments about its mean."""
        second, fourth = torch.zeros(2, *self.credit.shape).to(self.credit)
        for score, p in enumerate(self.chances):
            square = (score / self.highest - self.credit).square_()
            second += (weighted := p * square)
            fourth.addcmul_(weighted, square)
        return second, fourth

    def information(self) -> Tensor:
        """What an answer is expected to tell about its logit."""
        slopes = _differences([0, *self.slopes])
        return torch.stack([s * s / p for s, p in zip(slopes, self.chances, strict=True)]).sum(0)


def _differences(reached: list[Tensor | int]) -> list[Tensor]:
    return [torch.as_tensor(a - b) for a, b in zip(reached, [*reached[1:], 0], strict=True)]


def curves_at(decoder: Decoder, theta: Tensor, cov: Tensor | None = None) -> Curves:
    """Of all items, at [n, K] abilities, or averaged over posteriors with [n, K, K] covariances."""
    block = Dense(decoder, NOBODY)
    v = None if cov is None else block.variance(cov)
    return Curves.of(block, block.logits(theta[:, None])[:, 0], v)
