"""The compact form of responses, which every stage after validation reads."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

MISSING = -1
HIGHEST_SCORE = 20  # of a graded item
Rows = Tensor | slice


@dataclass(frozen=True)
class Answers:
    """The compact form of some persons' responses. A person is whole in one row."""

    values: Tensor  # [n, L] int8: a score from 0, or MISSING
    keys: Tensor  # [n] int64: a stable, non-negative hash of each person's id
    items: Tensor | None = None  # [n, L] int32: each slot's item. None: slot i is item i
    weights: Tensor | None = None  # [n] float64: sampling weights
    groups: Tensor | None = None  # [n] int64: a hash of each person's group

    def __len__(self) -> int:
        return self.keys.shape[0]

    def tensors(self) -> dict[str, Tensor]:
        return {name: x for name, x in vars(self).items() if x is not None}

    def __getitem__(self, rows: Rows) -> "Answers":
        if isinstance(rows, slice):
            return Answers(**{name: x[rows] for name, x in self.tensors().items()})
        rows = rows.nonzero()[:, 0] if rows.dtype == torch.bool else rows
        return Answers(**{name: x.index_select(0, rows) for name, x in self.tensors().items()})

    def to(self, device: torch.device | str) -> "Answers":
        return Answers(**{name: x.to(device) for name, x in self.tensors().items()})

    def signs(self) -> Tensor:
        """[n, L] int8: +1 right, -1 wrong, 0 not answered."""
        return (self.values + 1).sign_().mul_(2 * self.values - 1).contiguous()

    def lookup(self, table: Tensor) -> Tensor:
        """Each answer's entry in a table by item and score: [..., I, scores] -> [..., n, L].

        It is zero where there is no answer. A score beyond the table counts as its last.
        """
        count, scores = table.shape[-2:]
        items = torch.arange(count, device=table.device) if self.items is None else self.items
        places = items.long() * (scores + 1) + (self.values + 1).clamp_(max=scores)
        padded = torch.nn.functional.pad(table, (1, 0)).flatten(-2)
        found = padded.gather(-1, places.flatten().expand(*table.shape[:-2], -1))
        return found.unflatten(-1, places.shape)

    def widened(self, items: int) -> "Answers":
        """With a slot for every item."""
        if self.items is None:
            return self
        values = self.values.new_full((len(self), items), MISSING)
        values.scatter_reduce_(1, self.items.long(), self.values, "amax")
        return replace(self, values=values, items=None)

    def only(self, items: Tensor) -> "Answers":
        """With the answers outside the [I] mask `items` made missing."""
        if items.all():
            return self
        items = items.to(self.values.device)
        kept = items if self.items is None else items[self.items]
        return replace(self, values=self.values.where(kept, MISSING))

    def informative(self) -> "Answers":
        """Without the persons who have no answer, or a weight of zero."""
        kept = self.values.amax(1) != MISSING
        if self.weights is not None:
            kept &= self.weights > 0
        return self if kept.all() else self[kept]


def scrambled(numbers: Tensor) -> Tensor:
    """A 64-bit hash of each integer. The products wrap around, as a hash's should."""
    mixed = numbers * 0x2545F4914F6CDD1D
    return (mixed ^ (mixed >> 29)) * 0x5851F42D4C957F2D


def uniform(keys: Tensor, seed: int) -> Tensor:
    """A number in [0, 1) that depends on a person's key and the seed alone."""
    return ((scrambled(keys + seed * 0x9E3779B9) >> 11) & (2**52 - 1)).double() / 2**52


def joined(parts: Iterable[Answers], cells: int = 8_000_000) -> Iterator[Answers]:
    """The same persons in fewer parts: those of one layout and width, up to about so many cells."""

    def one(group: list[Answers]) -> Answers:
        names = group[0].tensors()
        return Answers(**{name: torch.cat([vars(part)[name] for part in group]) for name in names})

    groups: dict[tuple[bool, int], list[Answers]] = {}
    for part in filter(len, parts):
        layout = part.items is None, part.values.shape[1]
        groups.setdefault(layout, []).append(part)
        if sum(map(len, groups[layout])) * layout[1] >= cells:
            yield one(groups.pop(layout))
    yield from map(one, groups.values())
