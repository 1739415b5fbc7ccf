"""One worker's share of the persons, and how its sums join the other workers'."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import torch
from torch import Tensor

from ml2p.training.tally import Tally
from ml2p.vae.answers import Answers, joined, scrambled

CPU = torch.device("cpu")


class Team:
    """The workers of a fit. This one is alone; the pipeline has a team of several."""

    size = 1

    def sum(self, total: Tensor) -> Tensor:
        """Over all workers. The argument may be overwritten."""
        return total

    def gather(self, rows: Tensor) -> Tensor:
        """All workers' rows, one after another."""
        return rows

    def parallel(self, module: torch.nn.Module) -> torch.nn.Module:
        """The module, with its gradients averaged over workers."""
        return module


def uniform(keys: Tensor, seed: int) -> Tensor:
    """A number in [0, 1) that depends on a person's key and the seed alone."""
    return ((scrambled(keys + seed * 0x9E3779B9) >> 11) & (2**52 - 1)).double() / 2**52


@dataclass(frozen=True)
class Share:
    answers: Iterable[Answers]  # read once a pass, so it may stream from disk
    items: int
    seed: int = 0
    device: torch.device = CPU
    team: Team = field(default_factory=Team)

    @cached_property
    def persons(self) -> int:
        """Over all workers."""
        return int(self.team.sum(torch.tensor([sum(map(len, self.answers))], device=self.device)))

    @cached_property
    def tally(self) -> Tally:
        """Over all workers."""
        own = sum((Tally.of(part, self.items) for part in self.answers), Tally.empty(self.items))
        return Tally(self.team.sum(own.table.to(self.device)).cpu())

    def between(self, low: float, high: float) -> Iterator[Answers]:
        """A random part of the persons, the same however they are split among workers."""
        for part in self.answers:
            rank = uniform(part.keys, self.seed)
            yield part[(low <= rank) & (rank < high)]

    def sample(self, rate: float) -> "Share":
        """That fraction of the persons, held in memory."""
        return self if rate >= 1 else replace(self, answers=joined(self.between(0, rate)))
