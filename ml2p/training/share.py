"""One worker's share of the persons, and how its sums join the other workers'."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from ml2p.vae.answers import Answers, joined

Reduce = Callable[[Tensor], Tensor]
FEWEST_ANSWERS = 10
CPU = torch.device("cpu")


def alone(total: Tensor) -> Tensor:
    return total


def estimable(counts: Tensor) -> Tensor:
    """[I]: which items have enough answers, both wrong and right, to be estimated."""
    return (counts.sum(1) >= FEWEST_ANSWERS) & (counts.amin(1) > 0)


def uniform(keys: Tensor, seed: int) -> Tensor:
    """A number in [0, 1) that depends on a person's key and the seed alone."""
    mixed = (keys + seed * 0x3C6EF372F % 2**62) * 0x2545F4914F6CDD1D  # wraps, as a hash should
    mixed = (mixed ^ (mixed >> 29)) * 0x5851F42D4C957F2D
    return ((mixed >> 11) & (2**52 - 1)).double() / 2**52


@dataclass(frozen=True)
class Share:
    answers: Iterable[Answers]  # read once a pass, so it may stream from disk
    items: int
    seed: int = 0
    device: torch.device = CPU
    reduce: Reduce = alone  # sums a tensor over all workers

    @cached_property
    def _census(self) -> tuple[int, Tensor]:
        persons, counts = torch.zeros(1, dtype=torch.long), torch.zeros(self.items, 2).double()
        for part in self.answers:
            persons += len(part)
            counts += part.counts(self.items)
        return int(self.reduce(persons.to(self.device))), self.reduce(counts.to(self.device)).cpu()

    @property
    def persons(self) -> int:
        """Over all workers."""
        return self._census[0]

    @property
    def counts(self) -> Tensor:
        """[I, 2]: each item's wrong and right answers, over all workers."""
        return self._census[1]

    @property
    def estimable(self) -> Tensor:
        return estimable(self.counts)

    def between(self, low: float, high: float) -> Iterator[Answers]:
        """A random part of the persons, the same however they are split among workers."""
        for part in self.answers:
            rank = uniform(part.keys, self.seed)
            yield part[(low <= rank) & (rank < high)]

    def sample(self, rate: float) -> "Share":
        """That fraction of the persons, held in memory."""
        return self if rate >= 1 else replace(self, answers=joined(self.between(0, rate)))
