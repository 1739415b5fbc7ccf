"""The compact form on disk: what validation writes, and every later stage reads."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from safetensors.torch import load, save
from upath import UPath

from ml2p.training.tally import Tally
from ml2p.vae.answers import Answers, uniform

SHARD_CELLS = 4_000_000
HOLDOUT_SEED = -1  # not a setting: who is held out must never change between runs


@dataclass(frozen=True)
class Shards:
    """Files of whole persons, read one at a time."""

    folder: UPath
    sizes: dict[str, int]  # in bytes, by name
    tally: Tally  # a worker's share keeps that of the whole

    def __iter__(self) -> Iterator[Answers]:
        return (Answers(**load((self.folder / name).read_bytes())) for name in self.sizes)

    def __add__(self, other: "Shards") -> "Shards":
        return Shards(self.folder, self.sizes | other.sizes, self.tally + other.tally)

    @property
    def size(self) -> int:
        return sum(self.sizes.values())

    def split(self, workers: int) -> list["Shards"]:
        """Each file, from the largest down, goes to whoever has least so far."""
        loads, shares = [0] * workers, [dict[str, int]() for _ in range(workers)]
        for size, name in sorted(((size, name) for name, size in self.sizes.items()), reverse=True):
            lightest = loads.index(min(loads))
            loads[lightest] += size
            shares[lightest][name] = size
        return [Shards(self.folder, sizes, self.tally) for sizes in shares]

    def nearby(self, folder: Path) -> "Shards":
        """Those in a store are copied into this folder, to be read many times."""
        if not self.folder.protocol:
            return self
        for name in self.sizes:
            (folder / name).write_bytes((self.folder / name).read_bytes())
        return Shards(UPath(folder), self.sizes, self.tally)


def write_shards(
    answers: Iterable[Answers], items: int, folder: UPath, holdout: float, writer: str = ""
) -> tuple[Shards, Shards]:
    """Shards to train on, and shards of the persons held out by a hash of their id."""
    folder.mkdir(parents=True, exist_ok=True)
    written = {kind: Shards(folder, {}, Tally.of([], items)) for kind in ("train", "holdout")}
    numbers = {kind: count() for kind in written}
    for part in answers:
        held = uniform(part.keys, HOLDOUT_SEED) < holdout
        for kind, persons in ("train", part[~held]), ("holdout", part[held]):
            pieces = 2 * (persons.values.numel() // (2 * SHARD_CELLS) + 1)
            size, sizes = max(1, -(-len(persons) // pieces)), {}
            for start in range(0, len(persons), size):
                name = f"{kind}-{writer}{next(numbers[kind])}.safetensors"
                sizes[name] = (folder / name).write_bytes(
                    save(persons[start : start + size].tensors())
                )
            written[kind] += Shards(folder, sizes, Tally.of([persons], items))
    return written["train"], written["holdout"]
