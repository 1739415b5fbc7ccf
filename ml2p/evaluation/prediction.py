"""How well the model predicts answers that were hidden from the encoder.

For a graded item, each of its thresholds is one prediction: whether the score reaches it.
"""

from dataclasses import replace

import torch
from torch import Tensor

from ml2p.evaluation.likelihood import TOLERANCE
from ml2p.vae.answers import MISSING, scrambled, uniform
from ml2p.vae.blocks import Block
from ml2p.vae.curves import Curves
from ml2p.vae.tied import encode

HIDDEN = 0.2  # of each person's answers
BINS = 2000  # of predicted probability: the AUC is exact to about one over this
GROUPS = 10  # of the calibration curve


class Predictions:
    """Sums by bin of predicted probability."""

    def __init__(self) -> None:
        self.sums = torch.zeros(4, BINS, dtype=torch.float64)  # answers, right, predicted, log-loss

    def add(self, p: Tensor, y: Tensor) -> None:
        p, y = p.double().clamp(1e-7, 1 - 1e-7).cpu(), y.double().cpu()
        loss = -(y * p + (1 - y) * (1 - p)).log()
        self.sums.index_add_(1, (p * BINS).long(), torch.stack([torch.ones_like(p), y, p, loss]))

    def metrics(self) -> dict[str, float]:
        count, right, _, loss = self.sums
        wrong = count - right
        auc = (right * (wrong.cumsum(0) - wrong / 2)).sum() / (right.sum() * wrong.sum())
        in_group, observed, predicted = self.calibration()
        error = (in_group * (observed - predicted).abs()).sum() / count.sum()
        return {
            "log_loss": float(loss.sum() / count.sum()),
            "auc": float(auc),
            "calibration_error": float(error),
        }

    def calibration(self) -> Tensor:
        """[3, groups]: answers, and their observed and predicted proportions correct."""
        count, right, predicted = self.sums[:3].view(3, GROUPS, -1).sum(2)
        return torch.stack([count, right / count, predicted / count])[:, count > 0]


class HiddenAnswers:
    """The model's predictions, beside those of each item's proportion correct in training."""

    def __init__(self, reached: Tensor) -> None:
        """`reached` is the training tally's."""
        self.item_means = ((reached[:, 1:] + 0.5) / (reached[:, :1] + 1)).T
        self.model, self.baseline = Predictions(), Predictions()

    @property
    def totals(self) -> list[Tensor]:
        return [self.model.sums, self.baseline.sums]

    def of(self, block: Block) -> list[Tensor]:
        """What a block adds to `totals`."""
        answers, decoder = block.answers, block.decoder
        model, baseline = Predictions(), Predictions()
        ranks = uniform(scrambled(answers.keys)[:, None] + block.items, seed=0)
        hidden = (ranks < HIDDEN) & (answers.values != MISSING)
        shown = replace(answers, values=answers.values.masked_fill(hidden, MISSING))
        q = encode(replace(block, answers=shown), TOLERANCE)
        curves = Curves.of(block, block.logits(q.mean[:, None])[:, 0], block.variance(q.cov))
        for k, (p, means) in enumerate(zip(curves.reached, self.item_means, strict=False)):
            counts = decoder.steps is None or block.lookup(decoder.has_threshold[:, k])
            cells = (hidden & counts).flatten().nonzero()[:, 0]
            y, items = answers.values.take(cells) > k, block.items.expand_as(hidden)
            model.add(p.take(cells), y)
            baseline.add(means[items.take(cells).cpu()], y)
        return [model.sums, baseline.sums]
