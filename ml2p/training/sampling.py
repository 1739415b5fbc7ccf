"""Random samples of persons that hold enough of every answer, however rare."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import torch
from torch import Tensor

from ml2p.training.share import Share
from ml2p.vae.answers import Answers, joined, uniform


class Sampling:
    """A fraction `rate` of the persons, and more of those whose answer would otherwise be drawn
    fewer than `enough` times. It is the same however the persons are split among workers."""

    def __init__(self, share: Share, rate: float, enough: int) -> None:
        self.share, self.rate, counts = share, rate, share.tally.counts
        needs = (enough / counts).clamp(max=1).float()
        self._needs = needs * ((counts > 0) & (needs > rate) & share.tally.estimable[:, None])
        self._rare = self._needs.any(1).nonzero()[:, 0]

    def chances(self, answers: Answers) -> Tensor:
        """[n]: each person's chance of being drawn."""
        device = answers.keys.device
        if not len(self._rare):
            return torch.full([len(answers)], self.rate, device=device)
        needs = self._needs.to(device)
        if answers.items is None:
            rare = self._rare.to(device)
            answers, needs = replace(answers, values=answers.values[:, rare]), needs[rare]
        return answers.lookup(needs).amax(1).clamp(min=self.rate)

    def holds(self, answers: Answers) -> Tensor:
        return uniform(answers.keys, self.share.seed) < self.chances(answers)

    def weights(self, answers: Answers) -> Tensor:
        """[n]: how many persons each stands for."""
        return self.share.weights(answers) / self.chances(answers)

    def __iter__(self) -> Iterator[Answers]:
        parts: Iterable[Answers] = self.share.answers
        return joined(parts if self.rate == 1 else (part[self.holds(part)] for part in parts))

    def as_share(self) -> Share:
        """The sample as data of its own, held in memory."""
        if self.rate == 1:
            return self.share
        parts = [replace(part, weights=self.weights(part).double()) for part in self]
        return replace(self.share, answers=parts)
