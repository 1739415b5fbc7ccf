"""Response curves for any family: the chance of every score, not only of the one given."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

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
    highest: Tensor  # [n, L] or [L]

    @classmethod
    def of(cls, block: Block, z: Tensor, v: Tensor | None = None) -> "Curves":
        """At a block's logits, or averaged over logits N(z, v)."""
        decoder = block.decoder
        logits = [z] if decoder.steps is None else [z - block.lookup(s) for s in decoder.steps.T]
        reached = [x.sigmoid() if v is None else curve(x, v)[0] for x in logits]
        if decoder.guessing is not None:
            c = block.lookup(decoder.guessing[:, 0])
            reached = [c + (1 - c) * reached[0]]
        return cls(reached, block.lookup(decoder.highest))

    @cached_property
    def chances(self) -> list[Tensor]:
        """Of a score of exactly 0, 1 and so on."""
        between = (lower - higher for lower, higher in pairwise(self.reached))
        return [
            p.clamp(min=LEAST_CHANCE) for p in (1 - self.reached[0], *between, self.reached[-1])
        ]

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


def curves_at(decoder: Decoder, theta: Tensor) -> Curves:
    """Of all items, at [n, K] abilities."""
    block = Dense(decoder, NOBODY)
    return Curves.of(block, block.logits(theta[:, None])[:, 0])
