"""Counts of each item's answers, and which items they allow to be estimated."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ml2p.vae.answers import Answers, scrambled
from ml2p.vae.blocks import slices

FEWEST_ANSWERS = 10
FEWEST_FOR_DUPLICATE = 20  # answers besides the commonest: with fewer, items can agree by chance


@dataclass(frozen=True)
class Tally:
    table: Tensor  # [I, m + 2] float64: the answers of each score, and a checksum of who gave which

    @classmethod
    def of(cls, parts: Iterable[Answers], items: int) -> "Tally":
        empty = cls(torch.zeros(items, 3, dtype=torch.float64))
        return sum((cls(_table(answers, items)) for answers in parts if len(answers)), empty)

    def __add__(self, other: "Tally") -> "Tally":
        narrow, wide = sorted([self.table, other.table], key=lambda table: table.shape[1])
        total = wide.clone()
        total[:, : narrow.shape[1] - 1] += narrow[:, :-1]
        total[:, -1] += narrow[:, -1]
        return Tally(total)

    @property
    def counts(self) -> Tensor:
        """[I, m + 1]: the answers of each score, from 0."""
        return self.table[:, :-1]

    @property
    def reached(self) -> Tensor:
        """[I, m + 1]: the answers of each score or a higher one."""
        return self.counts.flip(1).cumsum(1).flip(1)

    @cached_property
    def originals(self) -> Tensor:
        """[I]: the first item that every person answered just as this one. Usually itself.

        Fitted together, two such items would take over their skill, with slopes without bound.
        """
        _, first, group = np.unique(
            self.table.numpy(), axis=0, return_index=True, return_inverse=True
        )
        telling = self.counts.sum(1) - self.counts.amax(1) >= FEWEST_FOR_DUPLICATE
        return torch.from_numpy(first[group]).where(telling, torch.arange(len(self.table)))

    @cached_property
    def statuses(self) -> list[str]:
        """`ok`, or why each item cannot be estimated."""
        counts = self.counts.numpy()
        answers = counts.sum(1)
        cases = {
            "no answers": answers == 0,
            "too few answers": answers < FEWEST_ANSWERS,
            "all correct": counts[:, 1] == answers,
            "all wrong": counts[:, 0] == answers,
            "all the same score": counts.max(1) == answers,
            "duplicate": self.originals.numpy() != np.arange(len(counts)),
        }
        return np.select(list(cases.values()), list(cases), "ok").tolist()

    @cached_property
    def estimable(self) -> Tensor:
        return torch.tensor([status == "ok" for status in self.statuses])

    @property
    def unused(self) -> Tensor:
        """[I, m + 1]: the scores that nobody got, below an estimable item's highest."""
        return (self.counts == 0) & (self.reached > 0) & self.estimable[:, None]


def _table(answers: Answers, items: int) -> Tensor:
    scores = max(int(answers.values.max()), 1) + 1
    table = answers.keys.new_zeros(items, scores + 1, dtype=torch.float64)
    for rows in slices(len(answers), answers.values.shape[1], table.device):
        part = answers[rows]
        codes, who = part.values + 1, (scrambled(part.keys) >> 44).double()
        if part.items is None:
            # Sums of codes capped at 0, 1, 2 and so on: their second differences are the counts.
            capped = [codes.clamp(max=cap).float().sum(0) for cap in range(1, scores + 1)]
            zero = torch.zeros_like(capped[0])
            table[:, :-1] -= torch.stack([zero, *capped, capped[-1]], 1).diff(n=2)
            table[:, -1] += who @ codes.double()
        else:
            cells = (part.items * (scores + 1) + codes).flatten()
            table[:, :-1] += cells.bincount(minlength=table.numel()).view(items, -1)[:, 1:]
            table[:, -1] += part.items.flatten().bincount((who[:, None] * codes).flatten(), items)
    return table.cpu()
