"""The generative half: theta ~ N(mean, cov) and P(correct) = sigmoid(a . theta - b)."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor


@dataclass(frozen=True)
class Decoder:
    """Item parameters and the prior over abilities."""

    a: Tensor  # [I, K] discriminations: non-negative, and zero outside the Q-matrix
    b: Tensor  # [I] difficulties: higher is harder
    mean: Tensor  # [K]
    cov: Tensor  # [K, K]

    def tensors(self) -> dict[str, Tensor]:
        return {"a": self.a, "b": self.b, "mean": self.mean, "cov": self.cov}

    def to(self, device: torch.device | str, dtype: torch.dtype) -> "Decoder":
        return Decoder(**{name: x.to(device, dtype) for name, x in self.tensors().items()})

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
    def pairs(self) -> "Pairs":
        return Pairs(self.a)


class Pairs:
    """The table of a_i a_i^T, with one column for each of the C distinct entries."""

    def __init__(self, a: Tensor) -> None:
        skills = a.shape[1]
        row, col = torch.tril_indices(skills, skills, device=a.device)
        self.products = a[:, row] * a[:, col]  # [I, C]
        self.doubled = self.products * (1 + (row != col))  # off-diagonal entries stand twice
        self.pack = row * skills + col  # [C] positions in a flattened K x K matrix
        unpack = row.new_empty(skills, skills)
        unpack[row, col] = unpack[col, row] = torch.arange(len(row), device=a.device)
        self.unpack = unpack.flatten()  # [K * K] columns of the table
