"""How well the model predicts answers that were hidden from the encoder."""

from dataclasses import replace

import torch
from torch import Tensor

from ml2p.evaluation.likelihood import TOLERANCE
from ml2p.training.share import uniform
from ml2p.vae.answers import scrambled
from ml2p.vae.blocks import Block
from ml2p.vae.tied import encode, expectations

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

    def __init__(self, counts: Tensor) -> None:
        self.item_means = (counts[:, 1] + 0.5) / (counts.sum(1) + 1)
        self.model, self.baseline = Predictions(), Predictions()

    def add(self, block: Block) -> None:
        ranks = uniform(scrambled(block.keys)[:, None] + block.items, seed=0)
        hidden = (ranks < HIDDEN) & (block.sign != 0)
        q = encode(replace(block, sign=block.sign * ~hidden), TOLERANCE)
        r, _ = expectations(block, q.mean, block.variance(q.cov))
        y = block.correct[hidden]
        self.model.add(y - r[hidden], y)
        self.baseline.add(self.item_means[block.items.expand_as(hidden)[hidden].cpu()], y)
