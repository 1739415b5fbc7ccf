"""The one pass over responses that gathers every statistic. Sums over different persons add up."""

from collections.abc import Iterable

import torch
from torch import Tensor

from ml2p.errors import counted
from ml2p.evaluation.groups import GroupSamples
from ml2p.evaluation.items import ItemFit
from ml2p.evaluation.likelihood import TOLERANCE, likelihood_draws, logliks
from ml2p.evaluation.pairs import PairFit
from ml2p.evaluation.persons import PersonSums
from ml2p.evaluation.prediction import HiddenAnswers
from ml2p.model import Model
from ml2p.ticker import Ticker
from ml2p.vae.answers import Answers
from ml2p.vae.blocks import Block, blocks
from ml2p.vae.threads import each
from ml2p.vae.tied import Posterior, encode


class Sums:
    def __init__(self, model: Model, device: torch.device) -> None:
        self._decoder = decoder = model.estimate.decoder.to(device, torch.float32)
        self._estimated, tally = model.estimated, model.estimate.tally
        self._answers = float(tally.counts.sum())
        # For the fitted persons, then the held-out ones: how many, their weight and likelihood.
        self.likelihood = torch.zeros(2, 3, dtype=torch.float64)
        self.persons, self.hidden = PersonSums(decoder), HiddenAnswers(tally.reached)
        self.items = ItemFit(decoder, torch.tensor(model.q.loads))
        self.pairs, self.groups = PairFit(decoder, tally.counts.sum(1)), GroupSamples()

    def add(self, data: Iterable[Answers], fitted: bool, predict: bool) -> None:
        decoder, ticker = self._decoder, Ticker()
        draws = likelihood_draws(self._answers, len(decoder.cov), decoder.a.device)

        def usable(part: Answers) -> Answers:
            self.groups.add(answers := part.only(self._estimated).informative())
            return answers

        def work(block: Block) -> tuple[Block, Posterior, list[Tensor]]:
            q, given = encode(block, TOLERANCE), block.answers.weights
            loglik, likelihood = logliks(block, q, draws), torch.zeros_like(self.likelihood)
            weights = torch.ones_like(loglik) if given is None else given
            own = len(block), weights.sum(), weights @ loglik
            likelihood[int(not fitted)] = likelihood.new_tensor(own)
            sums = [likelihood, *self.persons.of(block, q, weights), *self.items.of(block, q)]
            return block, q, sums + (self.hidden.of(block) if predict else [])

        for block, q, sums in each(work, blocks(map(usable, data), decoder)):
            for total, more in zip(self._totals, sums, strict=predict):
                total += more
            self.pairs.add(block, q)
            ticker(f"evaluated {counted(int(self.persons.counts[0]), 'person')}")

    @property
    def _totals(self) -> list[Tensor]:
        return [self.likelihood, *self.persons.totals, *self.items.totals, *self.hidden.totals]

    def merge(self, other: "Sums") -> "Sums":
        for mine, theirs in zip(self._totals, other._totals, strict=True):
            mine += theirs
        self.pairs.merge(other.pairs)
        self.groups.merge(other.groups)
        return self
