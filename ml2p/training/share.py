"""One worker's share of the persons, and how its sums join the other workers'."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from ml2p.training.tally import Tally
from ml2p.vae.answers import Answers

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


@dataclass(frozen=True)
class Share:
    answers: Iterable[Answers]  # read once a pass, so it may stream from a store
    tally: Tally  # of all workers' persons. A sample keeps that of the whole
    seed: int = 0
    device: torch.device = CPU
    team: Team = field(default_factory=Team)

    @classmethod
    def of(cls, parts: list[Answers], items: int, seed: int = 0) -> "Share":
        """All of the persons, on the device where they are."""
        return cls(parts, Tally.of(parts, items), seed, parts[0].keys.device)

    @property
    def items(self) -> int:
        return len(self.tally.table)

    @cached_property
    def _totals(self) -> list[float]:
        """Over all workers: the persons, those who have a weight, and their weights."""
        totals = torch.zeros(3, dtype=torch.float64)
        for part in self.answers:
            weights = part.keys[:0] if part.weights is None else part.weights
            totals += totals.new_tensor([len(part), len(weights), float(weights.sum())])
        return self.team.sum(totals.to(self.device)).tolist()

    @property
    def persons(self) -> int:
        return int(self._totals[0])

    @property
    def is_weighted(self) -> bool:
        return self._totals[1] > 0

    def weights(self, answers: Answers) -> Tensor:
        """[n] sampling weights, scaled to a mean of 1 over all persons."""
        if answers.weights is None:
            return torch.ones(len(answers), device=answers.keys.device)
        return (answers.weights * (self.persons / self._totals[2])).float()
