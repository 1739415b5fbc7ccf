"""Counts of each item's answers, and which items they allow to be estimated."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ml2p.vae.answers import Answers, scrambled
from ml2p.vae.blocks import slices

FEWEST_ANSWERS = 10
FEWEST_FOR_DUPLICATE = 20  # right and wrong answers each: with fewer, two items can agree by chance


@dataclass(frozen=True)
class Tally:
    table: Tensor  # [I, 3] float64: wrong answers, right answers, and a checksum of who gave which

    @classmethod
    def of(cls, answers: Answers, items: int) -> "Tally":
        total = answers.keys.new_zeros(3, items, dtype=torch.float64)
        for rows in slices(len(answers), answers.values.shape[1], total.device):
            part = answers[rows]
            sign, weight = part.signs().double(), (scrambled(part.keys) >> 44).double()
            if part.items is None:
                total += torch.stack([sign.abs().sum(0), sign.sum(0), weight @ sign])
            else:
                for row, x in zip(total, (sign.abs(), sign, weight[:, None] * sign), strict=True):
                    row += part.items.flatten().bincount(x.flatten(), items)
        answered, balance, checksum = total.cpu()
        return cls(torch.stack([(answered - balance) / 2, (answered + balance) / 2, checksum], 1))

    @classmethod
    def empty(cls, items: int) -> "Tally":
        return cls(torch.zeros(items, 3, dtype=torch.float64))

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(self.table + other.table)

    @property
    def counts(self) -> Tensor:
        """[I, 2]: wrong and right answers."""
        return self.table[:, :2]

    @cached_property
    def originals(self) -> Tensor:
        """[I]: the first item that every person answered just as this one. Usually itself.

        Fitted together, two such items would take over their skill, with slopes without bound.
        """
        _, first, group = np.unique(
            self.table.numpy(), axis=0, return_index=True, return_inverse=True
        )
        own = torch.arange(len(self.table))
        return torch.from_numpy(first[group]).where(
            self.counts.amin(1) >= FEWEST_FOR_DUPLICATE, own
        )

    @cached_property
    def statuses(self) -> list[str]:
        """`ok`, or why each item cannot be estimated."""
        wrong, right = self.counts.numpy().T
        cases = {
            "no answers": wrong + right == 0,
            "too few answers": wrong + right < FEWEST_ANSWERS,
            "all correct": wrong == 0,
            "all wrong": right == 0,
            "duplicate": self.originals.numpy() != np.arange(len(wrong)),
        }
        return np.select(list(cases.values()), list(cases), "ok").tolist()

    @cached_property
    def estimable(self) -> Tensor:
        return torch.tensor([status == "ok" for status in self.statuses])
