"""The compact form of responses, which every stage after validation reads."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

MISSING = -1
Rows = Tensor | slice


@dataclass(frozen=True)
class Answers:
    """The compact form of some persons' responses. A person is whole in one row."""

    values: Tensor  # [n, L] int8: 0, 1 or MISSING
    keys: Tensor  # [n] int64: a stable, non-negative hash of each person's id
    items: Tensor | None = None  # [n, L] int32: each slot's item. None: slot i is item i

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, rows: Rows) -> "Answers":
        items = None if self.items is None else self.items[rows]
        return Answers(self.values[rows], self.keys[rows], items)

    def to(self, device: torch.device | str) -> "Answers":
        items = None if self.items is None else self.items.to(device)
        return Answers(self.values.to(device), self.keys.to(device), items)

    def signs(self) -> Tensor:
        """[n, L] int8: +1 right, -1 wrong, 0 not answered."""
        return (2 * self.values - 1 + 3 * (self.values == MISSING).char()).contiguous()

    def widened(self, items: int) -> "Answers":
        """With a slot for every item."""
        if self.items is None:
            return self
        values = self.values.new_full((len(self), items), MISSING)
        return Answers(values.scatter_reduce_(1, self.items.long(), self.values, "amax"), self.keys)

    def only(self, items: Tensor) -> "Answers":
        """With the answers outside the [I] mask `items` made missing."""
        if items.all():
            return self
        items = items.to(self.values.device)
        kept = items if self.items is None else items[self.items]
        return Answers(self.values.where(kept, MISSING), self.keys, self.items)


def scrambled(numbers: Tensor) -> Tensor:
    """A 64-bit hash of each integer. The products wrap around, as a hash's should."""
    mixed = numbers * 0x2545F4914F6CDD1D
    return (mixed ^ (mixed >> 29)) * 0x5851F42D4C957F2D


def joined(parts: Iterable[Answers]) -> list[Answers]:
    """The same persons in fewer parts: those of one layout and width become one."""
    groups: dict[tuple[bool, int], list[Answers]] = {}
    for part in filter(len, parts):
        groups.setdefault((part.items is None, part.values.shape[1]), []).append(part)
    return [
        Answers(
            torch.cat([part.values for part in group]),
            torch.cat([part.keys for part in group]),
            None if dense else torch.cat([part.items for part in group if part.items is not None]),
        )
        for (dense, _), group in groups.items()
    ]
