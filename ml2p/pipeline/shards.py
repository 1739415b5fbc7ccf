"""The compact form on disk: what validation writes, and every later stage reads."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from safetensors.torch import load_file, save_file

from ml2p.training.share import uniform
from ml2p.vae.answers import Answers

SHARD_CELLS = 4_000_000
HOLDOUT_SEED = -1  # not a setting: who is held out must never change between runs


@dataclass(frozen=True)
class Shards:
    """Files of whole persons, read one at a time."""

    files: tuple[Path, ...]

    def __iter__(self) -> Iterator[Answers]:
        return (Answers(**load_file(file)) for file in self.files)

    @property
    def size(self) -> int:
        return sum(file.stat().st_size for file in self.files)

    def share(self, rank: int, workers: int) -> "Shards":
        """One worker's files. Each, from the largest down, goes to whoever has least so far."""
        loads, mine = [0] * workers, []
        for size, file in sorted(((f.stat().st_size, f) for f in self.files), reverse=True):
            lightest = loads.index(min(loads))
            loads[lightest] += size
            if lightest == rank:
                mine.append(file)
        return Shards(tuple(mine))


def write_shards(answers: Iterable[Answers], folder: Path, holdout: float) -> tuple[Shards, Shards]:
    """Shards to train on, and shards of the persons held out by a hash of their id."""
    folder.mkdir(parents=True, exist_ok=True)
    written: dict[str, list[Path]] = {"train": [], "holdout": []}
    for part in answers:
        held = uniform(part.keys, HOLDOUT_SEED) < holdout
        for name, persons in ("train", part[~held]), ("holdout", part[held]):
            pieces = 2 * (persons.values.numel() // (2 * SHARD_CELLS) + 1)
            size = max(1, -(-len(persons) // pieces))
            for start in range(0, len(persons), size):
                tensors = {
                    k: x for k, x in vars(persons[start : start + size]).items() if x is not None
                }
                written[name].append(folder / f"{name}-{len(written[name])}.safetensors")
                save_file({k: x.contiguous() for k, x in tensors.items()}, written[name][-1])
    return Shards(tuple(written["train"])), Shards(tuple(written["holdout"]))
