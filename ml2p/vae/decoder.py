"""The generative half: theta ~ N(mean, cov), and each answer's chance given z = a . theta - b.

right or wrong    P(right) = sigmoid(z)
with guessing     P(right) = c + (1 - c) sigmoid(z)
graded            P(score >= k) = sigmoid(z - step_k)
"""

from dataclasses import dataclass, fields, replace
from functools import cached_property

import torch
from torch import Tensor

from ml2p.vae.linalg import Sparse


@dataclass(frozen=True)
class Decoder:
    """Item parameters and the prior over abilities."""

    a: Tensor  # [I, K] discriminations: non-negative, and zero outside the Q-matrix
    b: Tensor  # [I] difficulties: higher is harder
    mean: Tensor  # [K]
    cov: Tensor  # [K, K]
    guessing: Tensor | None = None  # [I, 1] c
    # [I, m] the thresholds of scores 1 to m, less b, which is the first finite one. A score that
    # nobody got has no chance: its threshold is the next one's, or infinite at either end.
    steps: Tensor | None = None

    def tensors(self) -> dict[str, Tensor]:
        return {f.name: x for f in fields(self) if (x := getattr(self, f.name)) is not None}

    def to(self, device: torch.device | str, dtype: torch.dtype) -> "Decoder":
        return Decoder(**{name: x.to(device, dtype) for name, x in self.tensors().items()})

    @property
    def shape(self) -> Tensor:
        """[I, E]: the items' parameters besides a and b, which no change of scale affects."""
        return next((x for x in (self.guessing, self.steps) if x is not None), self.a[:, :0])

    @property
    def items(self) -> Tensor:
        """[I, K + 1 + E]: a, b and the shape."""
        return torch.column_stack([self.a, self.b, self.shape])

    def with_items(self, items: Tensor) -> "Decoder":
        skills = len(self.cov)
        a, b, shape = (x.contiguous() for x in items.tensor_split([skills, skills + 1], 1))
        shapes = {name: shape for name in ("guessing", "steps") if name in self.tensors()}
        return replace(self, a=a, b=b[:, 0], **shapes)

    @property
    def has_threshold(self) -> Tensor:
        """[I, m]: which scores from 1 have a threshold of their own."""
        following = torch.nn.functional.pad(self.shape[:, 1:], (0, 1), value=torch.inf)
        return self.shape.isfinite() & (self.shape < following)

    @cached_property
    def highest(self) -> Tensor:
        """[I]: each item's highest score."""
        if self.steps is None:
            return torch.ones_like(self.b)
        return (self.steps < torch.inf).sum(1).to(self.b.dtype)

    @cached_property
    def precision(self) -> Tensor:
        return torch.linalg.inv(self.cov.double()).to(self.cov.dtype)

    @cached_property
    def log_det(self) -> Tensor:
        return self.cov.double().logdet().to(self.cov.dtype)

    @property
    def correlation(self) -> Tensor:
        sd = self.cov.diagonal().sqrt()
        return (self.cov / sd.outer(sd)).fill_diagonal_(1)

    @cached_property
    def spread(self) -> Tensor:
        """[I]: the variance of each item's logit under the prior."""
        return ((self.a @ self.cov) * self.a).sum(1)

    @cached_property
    def pairs(self) -> tuple[Sparse, Sparse]:
        """The [I, K * K] table of a_i a_i^T, which the Q-matrix makes sparse, and its transpose."""
        (items, skills), (item, row) = self.a.shape, self.a.nonzero().T
        entry, col = self.a[item].nonzero().T
        item, row = item[entry], row[entry]
        products, place = self.a[item, row] * self.a[item, col], row * skills + col
        return Sparse(item, place, products, items), Sparse(place, item, products, skills**2)
