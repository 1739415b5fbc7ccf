"""Shuffled mini-batches. Every worker takes the same number of steps, whatever its share."""

from collections.abc import Iterator
from itertools import count, islice

import torch
from torch import Tensor

from ml2p.training.share import Share

POOL_CELLS = 64_000_000  # persons are shuffled within pools of this size


def steps_an_epoch(share: Share, batch_size: int) -> int:
    return -(-share.persons // batch_size)


def batches(share: Share, batch_size: int, first_step: int = 0) -> Iterator[Tensor]:
    """This worker's part of each batch, epoch after epoch, as [n, I] signs. It may be empty."""
    steps, own = steps_an_epoch(share, batch_size), sum(map(len, share.answers))
    first_epoch, skipped = divmod(first_step, steps)
    epochs = (_epoch(share, own, steps, epoch) for epoch in count(first_epoch))
    return islice((batch for epoch in epochs for batch in epoch), skipped, None)


def _epoch(share: Share, own: int, steps: int, epoch: int) -> Iterator[Tensor]:
    pools = _pools(share, torch.Generator().manual_seed(share.seed + 7919 * epoch))
    waiting = torch.zeros(0, share.items, dtype=torch.int8, device=share.device)
    for step in range(steps):
        size = own * (step + 1) // steps - own * step // steps
        while len(waiting) < size:
            waiting = torch.cat([waiting, next(pools).to(share.device)])
        yield waiting[:size].float()
        waiting = waiting[size:]


def _pools(share: Share, generator: torch.Generator) -> Iterator[Tensor]:
    def shuffled(parts: list[Tensor]) -> Tensor:
        pool = torch.cat(parts)
        return pool[torch.randperm(len(pool), generator=generator)]

    parts: list[Tensor] = []
    for answers in share.answers:
        parts.append(answers.widened(share.items).only(share.tally.estimable).signs())
        if sum(part.numel() for part in parts) > POOL_CELLS:
            yield shuffled(parts)
            parts = []
    if parts:
        yield shuffled(parts)
