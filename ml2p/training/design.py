"""What is to be estimated, and what is given."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor


@dataclass(frozen=True)
class Design:
    q: Tensor  # [I, K] bool: the Q-matrix
    cov: Tensor | None = None  # [K, K]: the skills' covariance. None: learn it
    mean: Tensor | None = None  # [K]: the skills' mean. None: zero
    pearson: bool = False  # fix the covariance at the correlations of the skills' sum scores
    rasch: bool = False  # of the items only b is free, as in the 1PL model; variances set the scale
    guessing: bool = False  # the 3PL model
    graded: bool = False

    def only(self, items: Tensor) -> "Design":
        """Items outside the [I] mask get no skill and no parameters, and so affect nothing."""
        return replace(self, q=self.q & items[:, None])

    @property
    def free_a(self) -> Tensor:
        return self.q & (not self.rasch)

    @property
    def free_cov(self) -> Tensor:
        off_diagonal = ~torch.eye(self.q.shape[1], dtype=torch.bool)
        return (off_diagonal | self.rasch) & (self.cov is None and not self.pearson)
