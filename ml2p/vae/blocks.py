"""A block of persons' answers joined to the decoder, in a dense or a gathered layout.

The estimator is written once against `Block`. Complete data gets matrix products over all items;
sparse data gets each person's own items, so that cost follows the number of answers.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import torch
from torch import Tensor

from ml2p.vae.answers import Answers, Rows
from ml2p.vae.decoder import Decoder
from ml2p.vae.families import RightOrWrong, family


class ItemGradient(NamedTuple):
    """A person's gradient for (a_i, b_i), unexpanded: sum_s rho_si x_s - w_i spread a_i."""

    rho: Tensor  # [n, S, L]
    x: Tensor  # [n, S, K + 1]
    w: Tensor  # [n, L]
    spread: Tensor  # [n, K + 1, K], or a covariance [n, K, K], which does not reach b
    shape: Tensor | None  # [n, E, L] the gradient for `Decoder.shape`

    def times(self, weights: Tensor) -> "ItemGradient":
        """With each person's multiplied by their [n] weight."""
        each = weights[:, None, None]
        shape = None if self.shape is None else self.shape * each
        return self._replace(x=self.x * each, w=self.w * each[:, 0], shape=shape)


@dataclass(frozen=True)
class Block(ABC):
    decoder: Decoder
    answers: Answers

    def __len__(self) -> int:
        return len(self.answers)

    def __getitem__(self, rows: Rows) -> Self:
        return type(self)(self.decoder, self.answers[rows])

    @cached_property
    def items(self) -> Tensor:
        """[n, L], or [L] when all persons share them."""
        if self.answers.items is None:
            return torch.arange(len(self.decoder.b), device=self.decoder.b.device)
        return self.answers.items.long()

    @cached_property
    def family(self) -> RightOrWrong:
        return family(self.decoder, self.answers)

    def lookup(self, table: Tensor) -> Tensor:
        """Each slot's row of a table by item: [I, ...] -> [n, L, ...], or [L, ...] if shared."""
        if self.answers.items is None:
            return table
        return table.index_select(0, self.items.flatten()).unflatten(0, self.items.shape)

    @cached_property
    def a(self) -> Tensor:
        return self.lookup(self.decoder.a)

    @cached_property
    def b(self) -> Tensor:
        return self.lookup(self.decoder.b)

    @cached_property
    def answered(self) -> Tensor:
        """[n, L] ones and zeros."""
        return (self.answers.values + 1).sign_().to(self.decoder.a.dtype)

    @cached_property
    def scores(self) -> Tensor:
        """[n, L], zero where not answered."""
        return self.answers.values.relu().to(self.decoder.a.dtype)

    @cached_property
    def credits(self) -> Tensor:
        """[n, L] each score as a share of its item's highest."""
        if self.decoder.steps is None:
            return self.scores
        return (self.scores / self.lookup(self.decoder.highest)).clamp_(max=1)

    def project(self, x: Tensor) -> Tensor:
        """a_i . x: [n, S, K] -> [n, S, L]."""
        return x.contiguous() @ self.a.mT

    def logits(self, theta: Tensor) -> Tensor:
        return self.project(theta).sub_(self.b.unsqueeze(-2))

    def person_gradients(self, terms: ItemGradient) -> Tensor:
        """[n, K + 1 + E, L]."""
        gradients, spread = terms.x.mT @ terms.rho, self.project(terms.spread)
        gradients[:, : spread.shape[1]].addcmul_(spread, terms.w[:, None], value=-1)
        return gradients if terms.shape is None else torch.cat([gradients, terms.shape], 1)

    def combine(self, x: Tensor) -> Tensor:
        """The sum over a person's items of x_i a_i: [n, S, L] -> [n, S, K]."""
        return x @ self.a

    @abstractmethod
    def by_item(self, x: Tensor) -> Tensor:
        """The sum over persons: [n, C, L] -> [I, C]."""

    @abstractmethod
    def total_gradient(self, terms: ItemGradient) -> Tensor:
        """The persons' gradients summed by item: [I, K + 1 + E]."""

    @abstractmethod
    def pick(self, x: Tensor, item: Tensor, column: Tensor) -> Tensor:
        """The given entries for each person, zero for items not theirs: [n, C, L] -> [n, P]."""

    @abstractmethod
    def variance(self, cov: Tensor) -> Tensor:
        """a_i^T V a_i: [n, K, K] -> [n, L]."""

    @abstractmethod
    def information(self, w: Tensor) -> Tensor:
        """The sum over a person's items of w_i a_i a_i^T: [n, L] -> [n, K, K]."""

    @abstractmethod
    def outer_by_item(self, x: Tensor) -> Tensor:
        """The sum over persons of x_i x_i^T: [n, C, L] -> [I, C, C]."""


class Dense(Block):
    """Every person has a slot for every item. K x K matrices keep persons last in memory."""

    def combine(self, x: Tensor) -> Tensor:
        # BLAS is up to three times as fast with the long side of the result last.
        return (self.a.T @ x.flatten(0, 1).T).T.contiguous().unflatten(0, x.shape[:2])

    def by_item(self, x: Tensor) -> Tensor:
        return x.sum(0).T

    def total_gradient(self, terms: ItemGradient) -> Tensor:
        total = terms.x.flatten(0, 1).T @ terms.rho.flatten(0, 1)
        spread, (rows, skills) = terms.spread.permute(1, 2, 0), terms.spread.shape[1:]
        if rows == skills:  # a covariance: half of its entries will do
            row, col = torch.tril_indices(skills, skills, device=total.device)
            half = spread.flatten(0, 1).index_select(0, row * skills + col) @ terms.w
            spread = half.new_empty(skills, skills, half.shape[1])
            spread[row, col] = spread[col, row] = half
        else:
            spread = (spread.flatten(0, 1) @ terms.w).unflatten(0, (rows, skills))
        total[: len(spread)] -= (spread * self.a.T).sum(1)
        return (total if terms.shape is None else torch.cat([total, terms.shape.sum(0)])).T

    def pick(self, x: Tensor, item: Tensor, column: Tensor) -> Tensor:
        return x.flatten(1).gather(1, (column * x.shape[2] + item).expand(len(x), -1))

    def variance(self, cov: Tensor) -> Tensor:
        return (self.decoder.pairs[0] @ cov.permute(1, 2, 0).flatten(0, 1)).T.contiguous()

    def information(self, w: Tensor) -> Tensor:
        return (self.decoder.pairs[1] @ w.T).unflatten(0, self.decoder.cov.shape).permute(2, 0, 1)

    def outer_by_item(self, x: Tensor) -> Tensor:
        by_item = x.flatten(1).T.contiguous().unflatten(0, x.shape[1:]).transpose(0, 1)
        return by_item @ by_item.mT


class Gathered(Block):
    """Each person has slots for their own items only."""

    def by_item(self, x: Tensor) -> Tensor:
        x = x.transpose(0, 1).flatten(1)
        total = x.new_zeros(len(x), len(self.decoder.b))
        return total.scatter_add_(1, self.items.flatten().expand_as(x), x).T

    def total_gradient(self, terms: ItemGradient) -> Tensor:
        return self.by_item(self.person_gradients(terms))

    def pick(self, x: Tensor, item: Tensor, column: Tensor) -> Tensor:
        place = item.new_full((len(self.decoder.b), x.shape[1]), len(item))  # one spare place
        place[item, column] = torch.arange(len(item), device=item.device)
        picked = x.new_zeros(len(x), len(item) + 1)
        return picked.scatter_add_(1, self.lookup(place).mT.flatten(1), x.flatten(1))[:, :-1]

    def variance(self, cov: Tensor) -> Tensor:
        return (self.project(cov) * self.a.mT).sum(1)

    def information(self, w: Tensor) -> Tensor:
        return (self.a.mT * w[:, None]) @ self.a

    def outer_by_item(self, x: Tensor) -> Tensor:
        return torch.stack([self.by_item(x * row[:, None]) for row in x.unbind(1)], 1)


def slices(rows: int, cells_per_row: int, device: torch.device) -> Iterator[slice]:
    """Equal runs of rows that fit a CPU core's cache, or fill a GPU."""
    cells = 2**18 if device.type == "cpu" else 2**26
    count = max(1, round(rows * cells_per_row / cells))
    size = max(1, -(-rows // count))
    return (slice(start, start + size) for start in range(0, rows, size))


def blocks(data: Iterable[Answers], decoder: Decoder) -> Iterator[Block]:
    """All persons, in order, as blocks on the decoder's device and in its precision."""
    device, skills = decoder.a.device, len(decoder.cov)
    for answers in data:
        width = max(answers.values.shape[1], min(skills, 32) ** 2)
        for rows in slices(len(answers), width, device):
            yield (Dense if answers.items is None else Gathered)(decoder, answers[rows].to(device))
