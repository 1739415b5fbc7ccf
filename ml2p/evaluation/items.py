"""Item fit. Each answer is compared with its prediction from the person's other answers.

Predicting an answer from a score that it helped to make would flatter every item, and most of all
on short tests. Left out, mean squares are 1 and residuals are zero for a sound item.
"""

import torch
from torch import Tensor

from ml2p.vae.blocks import Block
from ml2p.vae.decoder import Decoder
from ml2p.vae.tied import Posterior, curve

BINS, BIN_WIDTH = 12, 0.4  # along an item's own direction, in standard deviations of ability


class ItemFit:
    def __init__(self, decoder: Decoder, loads: Tensor) -> None:
        # An item with no slope still needs a direction to be judged along: that of its skills.
        direction = decoder.a + 0.01 * loads.to(decoder.a)
        self.length = ((direction @ decoder.cov) * direction).sum(1).sqrt()
        self.direction = direction / self.length[:, None]
        self.by_bin = decoder.b.new_zeros(5, len(loads) * BINS, dtype=torch.float64)
        self.by_item = decoder.b.new_zeros(len(loads), 7, dtype=torch.float64)

    def add(self, block: Block, q: Posterior) -> None:
        v, answered = block.variance(q.cov), block.sign.abs()
        wider = v / (1 - q.w * v).clamp(min=0.05)  # the logit's variance without this answer
        own = wider * q.r  # and what the answer added to its mean
        p = curve(block.logits(q.mean[:, None])[:, 0] - own, wider)[0].clamp_(1e-4, 1 - 1e-4)
        along = ((q.mean - block.decoder.mean)[:, None] @ block.lookup(self.direction).mT)[:, 0]
        x = (along - own / block.lookup(self.length)) * answered
        y, variance = block.correct, p * (1 - p) * answered
        square = (y - p).square() * answered

        place = (x / BIN_WIDTH + BINS / 2).clamp(0, BINS - 1).long() + BINS * block.items
        for total, term in zip(self.by_bin, (answered, y, p * answered, variance, x), strict=True):
            total += place.flatten().bincount(term.flatten(), len(total))
        inverse = answered / (p * (1 - p))
        terms = (
            square,
            square * inverse,
            variance * (1 - 4 * variance),
            inverse - 4 * answered,
            x * x,
            x * y,
            variance,
        )
        self.by_item += block.by_item(torch.stack(terms, 1))

    def curves(self) -> Tensor:
        """[I, bins, 4]: answers, their mean ability, and observed and modelled proportions."""
        count, right, expected, _, x = self.by_bin.cpu().view(5, -1, BINS)
        return torch.stack([count, x / count, right / count, expected / count], 2)

    def statistics(self) -> dict[str, Tensor]:
        """By item. Each `_z` is the significance of its statistic as a normal deviate."""
        count, right, expected, variance, x = self.by_bin.cpu().view(5, -1, BINS)
        square, standardised, infit_noise, outfit_noise, xx, xy, information = self.by_item.cpu().T
        n, gap = count.sum(1), (right - expected).square()
        p, mean_x = right.sum(1) / n, x.sum(1) / n
        enough = variance >= 2  # for a chi-square
        chi_square = (gap / variance).where(enough, 0).sum(1)
        p_value = torch.special.gammaincc(enough.sum(1).double() / 2, chi_square / 2)
        rest = (xy / n - mean_x * p) / ((xx / n - mean_x**2) * p * (1 - p)).sqrt()
        rest = rest.where((p > 0) & (p < 1), torch.nan)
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
