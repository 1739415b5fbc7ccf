"""Blocks on several cores. A block's operations are too short for torch to share out itself."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import TypeVar

import torch

from ml2p.vae.blocks import Block

Result = TypeVar("Result")
FEWEST_BLOCKS = 4
MOST_THREADS = 8  # each holds the interpreter between operations, so more would mostly wait


def each(work: Callable[[Block], Result], blocks: Iterable[Block]) -> Iterator[Result]:
    """`map`, in order, on as many threads as torch has."""
    allowed, blocks = torch.get_num_threads(), iter(blocks)
    first = list(islice(blocks, FEWEST_BLOCKS))
    if allowed == 1 or len(first) < FEWEST_BLOCKS or not first[0].decoder.a.is_cpu:
        yield from map(work, chain(first, blocks))
        return
    threads, waiting = min(allowed, MOST_THREADS), deque[Future[Result]]()
    torch.set_num_threads(1)
    try:
        with ThreadPoolExecutor(threads) as pool:
            for block in chain(first, blocks):
                waiting.append(pool.submit(work, block))
                if len(waiting) > 2 * threads:
                    yield waiting.popleft().result()
            while waiting:
                yield waiting.popleft().result()
    finally:
        torch.set_num_threads(allowed)
