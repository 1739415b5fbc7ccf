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


class ItemGradient(NamedTuple):
    """A person's gradient for (a_i, b_i), unexpanded: sum_s rho_si x_s - w_i spread a_i."""

    rho: Tensor  # [n, S, L]
    x: Tensor  # [n, S, K + 1]
    w: Tensor  # [n, L]
    spread: Tensor  # [n, K + 1, K], or [n, K, K] where it does not reach b


@dataclass(frozen=True)
class Block(ABC):
    decoder: Decoder
    sign: Tensor  # [n, L] +1 right, -1 wrong, 0 not answered
    keys: Tensor  # [n]
    items: Tensor  # [n, L], or [L] when all persons share them

    def __len__(self) -> int:
        return len(self.sign)

    def __getitem__(self, rows: Rows) -> Self:
        items = self.items if self.items.ndim == 1 else self.items[rows]
        return type(self)(self.decoder, self.sign[rows], self.keys[rows], items)

    def lookup(self, table: Tensor) -> Tensor:
        """Each slot's row of a table by item: [I, ...] -> [n, L, ...], or [L, ...] if shared."""
        if self.items.ndim == 1:
            return table
        return table.index_select(0, self.items.flatten()).unflatten(0, self.items.shape)

    @cached_property
    def a(self) -> Tensor:
        return self.lookup(self.decoder.a)

    @cached_property
    def b(self) -> Tensor:
        return self.lookup(self.decoder.b)

    @cached_property
    def correct(self) -> Tensor:
        return self.sign.relu()

    @cached_property
    def answered(self) -> Tensor:
        """[n, L] ones and zeros; one shared row if nothing is missing, which saves work."""
        answered = self.sign.abs()
        return answered[:1] if self.items.ndim == 1 and answered.min() == 1 else answered

    def project(self, x: Tensor) -> Tensor:
        """a_i . x: [n, S, K] -> [n, S, L]."""
        return x.contiguous() @ self.a.mT

    def logits(self, theta: Tensor) -> Tensor:
        return self.project(theta).sub_(self.b.unsqueeze(-2))

    def person_gradients(self, terms: ItemGradient) -> Tensor:
        """[n, K + 1, L]."""
        gradients, spread = terms.x.mT @ terms.rho, self.project(terms.spread)
        gradients[:, : spread.shape[1]].addcmul_(spread, terms.w[:, None], value=-1)
        return gradients

    @abstractmethod
    def by_item(self, x: Tensor) -> Tensor:
        """The sum over persons: [n, C, L] -> [I, C]."""

    @abstractmethod
    def total_gradient(self, terms: ItemGradient) -> Tensor:
        """The persons' gradients summed by item: [I, K + 1]."""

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

    def by_item(self, x: Tensor) -> Tensor:
        return x.sum(0).T

    def total_gradient(self, terms: ItemGradient) -> Tensor:
        total = terms.x.flatten(0, 1).T @ terms.rho.flatten(0, 1)
        spread = (terms.spread.permute(1, 2, 0).flatten(0, 1) @ terms.w).unflatten(
            0, terms.spread.shape[1:]
        )
        total[: len(spread)] -= (spread * self.a.T).sum(1)
        return total.T

    def pick(self, x: Tensor, item: Tensor, column: Tensor) -> Tensor:
        return x.flatten(1).gather(1, (column * x.shape[2] + item).expand(len(x), -1))

    def variance(self, cov: Tensor) -> Tensor:
        pairs = self.decoder.pairs
        return cov.permute(1, 2, 0).flatten(0, 1).index_select(0, pairs.pack).T @ pairs.doubled.T

    def information(self, w: Tensor) -> Tensor:
        pairs = self.decoder.pairs
        full = (pairs.products.T @ w.T).index_select(0, pairs.unpack)
        return full.unflatten(0, self.decoder.cov.shape).permute(2, 0, 1)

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
    """Equal runs of rows that fit the CPU cores' caches, or fill a GPU."""
    cells = 2**18 * torch.get_num_threads() if device.type == "cpu" else 2**26
    count = max(1, round(rows * cells_per_row / cells))
    size = max(1, -(-rows // count))
    return (slice(start, start + size) for start in range(0, rows, size))


def blocks(data: Iterable[Answers], decoder: Decoder) -> Iterator[Block]:
    """All persons, in order, as blocks on the decoder's device and in its precision."""
    device, skills = decoder.a.device, len(decoder.cov)
    for answers in data:
        width = max(answers.values.shape[1], min(skills, 32) ** 2)
        for rows in slices(len(answers), width, device):
            part = answers[rows].to(device)
            sign = part.signs().to(decoder.a.dtype)
            if part.items is None:
                yield dense_block(decoder, sign, part.keys)
            else:
                yield Gathered(decoder, sign, part.keys, part.items.long())


def dense_block(decoder: Decoder, sign: Tensor, keys: Tensor | None = None) -> Dense:
    keys = sign.new_zeros(len(sign), dtype=torch.long) if keys is None else keys
    return Dense(decoder, sign, keys, torch.arange(sign.shape[1], device=sign.device))
