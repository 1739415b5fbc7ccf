"""Item fit. Each answer is compared with its prediction from the person's other answers.

Predicting an answer from a score that it helped to make would flatter every item, and most of all
on short tests. Left out, mean squares are 1 and residuals are zero for a sound item.
A graded answer counts as its share of the item's highest score.
"""

import torch
from torch import Tensor

from ml2p.vae.blocks import Block
from ml2p.vae.curves import Curves
from ml2p.vae.decoder import Decoder
from ml2p.vae.tied import Posterior

BINS, BIN_WIDTH = 12, 0.4  # along an item's own direction, in standard deviations of ability


class ItemFit:
    def __init__(self, decoder: Decoder, loads: Tensor) -> None:
        # An item with no slope still needs a direction to be judged along: that of its skills.
        direction = decoder.a + 0.01 * loads.to(decoder.a)
        self.length = ((direction @ decoder.cov) * direction).sum(1).sqrt()
        self.direction = direction / self.length[:, None]
        self.by_bin = decoder.b.new_zeros(5, len(loads) * BINS, dtype=torch.float64)
        self.by_item = decoder.b.new_zeros(len(loads), 7, dtype=torch.float64)

    def of(self, block: Block, q: Posterior) -> list[Tensor]:
        """What a block adds to `totals`."""
        v, answered = block.variance(q.cov), block.answered
        wider = v / (1 - q.w * v).clamp(min=0.05)  # the logit's variance without this answer
        own = wider * q.r  # and what the answer added to its mean
        predicted = Curves.of(block, block.logits(q.mean[:, None])[:, 0] - own, wider)
        along = ((q.mean - block.decoder.mean)[:, None] @ block.lookup(self.direction).mT)[:, 0]
        x = (along - own / block.lookup(self.length)) * answered
        y, p, (second, fourth) = block.credits, predicted.credit * answered, predicted.moments()
        variance, inverse = second * answered, answered / second.clamp(min=1e-4)
        square, noise = (y - p).square(), (fourth - second.square()) * answered

        place = (x / BIN_WIDTH + BINS / 2).clamp(0, BINS - 1).long() + BINS * block.items
        binned, size = (answered, y, p, variance, x), self.by_bin.shape[1]
        by_bin = torch.stack([place.flatten().bincount(term.flatten(), size) for term in binned])
        terms = square, square * inverse, noise, noise * inverse.square(), x * x, x * y, y * y
        return [by_bin, block.by_item(torch.stack(terms, 1))]

    @property
    def totals(self) -> list[Tensor]:
        return [self.by_bin, self.by_item]

    def curves(self) -> Tensor:
        """[I, bins, 4]: answers, their mean ability, and observed and modelled proportions."""
        count, right, expected, _, x = self.by_bin.cpu().view(5, -1, BINS)
        return torch.stack([count, x / count, right / count, expected / count], 2)

    def statistics(self) -> dict[str, Tensor]:
        """By item. Each `_z` is the significance of its statistic as a normal deviate."""
        count, right, expected, variance, x = self.by_bin.cpu().view(5, -1, BINS)
        square, standardised, infit_noise, outfit_noise, xx, xy, yy = self.by_item.cpu().T
        n, information, gap = count.sum(1), variance.sum(1), (right - expected).square()
        p, mean_x = right.sum(1) / n, x.sum(1) / n
        enough = variance >= 2  # for a chi-square
        chi_square = (gap / variance).where(enough, 0).sum(1)
        p_value = torch.special.gammaincc(enough.sum(1).double() / 2, chi_square / 2)
        rest = (xy / n - mean_x * p) / ((xx / n - mean_x**2) * (yy / n - p**2)).sqrt()
        rest = rest.where(yy / n - p**2 > 1e-9, torch.nan)
        return {
            "answers": n,
            "p_correct": p,
            "infit": square / information,
            "infit_z": (square - information) / infit_noise.sqrt(),
            "outfit": standardised / n,
            "outfit_z": (standardised - n) / outfit_noise.sqrt(),
            # Less what sampling alone would give, so that it does not depend on the sample's size.
            "rmsd": (((gap - variance) / count).nansum(1) / n).clamp(min=0).sqrt(),
            "rmsd_z": -torch.special.ndtri(p_value.clamp(1e-300, 1 - 1e-16)),
            "rest_correlation": rest,
            "rest_correlation_z": rest * n.sqrt(),
        }
