"""Persons' scores from their answers: posterior means and deviations, fit and plausible values."""

from copy import deepcopy
from dataclasses import dataclass

import torch
from torch import Tensor

from ml2p.vae.answers import Answers, scrambled, uniform
from ml2p.vae.blocks import Block, blocks, slices
from ml2p.vae.curves import Curves
from ml2p.vae.decoder import Decoder
from ml2p.vae.mlp import Network
from ml2p.vae.threads import each
from ml2p.vae.tied import encode

TOLERANCE = 0.005  # of the tied encoder, in posterior standard deviations


@dataclass(frozen=True)
class Scorer:
    """Works in float64, so that what else is in a batch cannot show in a score."""

    reference: Decoder  # its prior is the scale's own, the same for every cohort
    population: Decoder  # its prior is the cohort's
    network: Network | None

    def to(self, device: torch.device) -> "Scorer":
        reference, population = (
            d.to(device, torch.float64) for d in (self.reference, self.population)
        )
        return Scorer(
            reference, population, self.network and deepcopy(self.network).to(device, torch.float64)
        )

    def scores(self, answers: Answers) -> Tensor:
        """[n, 2 K]: each posterior's means, then its standard deviations."""
        rows = self.reference.b.new_full((len(answers), 2 * len(self.reference.cov)), torch.nan)
        if self.network:
            items, skills = self.network.shape[:2]
            for part in slices(len(answers), max(items, skills**2), rows.device):
                rows[part] = self._by_network(self.network, answers[part].to(rows.device))
        left = rows.isnan().any(1)
        if left.any():
            rest = answers if left.all() else answers[left.cpu()]
            rows[left] = torch.cat(list(each(_by_tied, blocks([rest], self.reference))))
        return rows

    def _by_network(self, network: Network, answers: Answers) -> Tensor:
        """NaN for persons whom the network was not trained for."""
        sign = answers.widened(len(self.reference.b)).signs().double()
        q = network(sign[:, : network.shape.items])
        mean, cov, known = q.mean, q.cov, network.trained_for(sign)
        if not self.reference.cov.equal(self.population.cov) or not self.reference.mean.equal(
            self.population.mean
        ):
            # After a link: move to the new scale, then trade the cohort's prior for the scale's.
            old, new = self.population, self.reference
            precision = torch.linalg.inv(cov * network.stretch.outer(network.stretch))
            pull = (precision @ (mean * network.stretch + network.shift)[..., None])[..., 0]
            precision = precision - old.precision + new.precision
            known &= torch.linalg.cholesky_ex(precision).info == 0
            cov = torch.linalg.inv(precision)
            mean = (cov @ (pull - old.precision @ old.mean + new.precision @ new.mean)[..., None])[
                ..., 0
            ]
        return _summary(mean, cov).where(known[:, None], torch.nan)

    def person_fit(self, answers: Answers) -> Tensor:
        """[n]: lz at each person's posterior mean."""
        return torch.cat(
            [lz(b, encode(b, TOLERANCE).mean) for b in blocks([answers], self.reference)]
        )

    def plausible_values(self, answers: Answers, count: int, seed: int) -> Tensor:
        """[n, count * K]: draws from each posterior under the cohort's prior, tied to the id."""
        draws, skills = [], len(self.population.cov)
        for block in blocks([answers], self.population):
            q, keys = encode(block, TOLERANCE), block.answers.keys
            places = torch.arange(count * skills, device=keys.device)
            ranks = uniform(scrambled(keys)[:, None] + places, seed).clamp(min=1e-16)
            noise = torch.special.ndtri(ranks).view(len(block), count, skills)
            draws.append((q.mean[:, None] + noise @ torch.linalg.cholesky(q.cov).mT).flatten(1))
        return torch.cat(draws)


def _by_tied(block: Block) -> Tensor:
    q = encode(block, TOLERANCE)
    return _summary(q.mean, q.cov)


def _summary(mean: Tensor, cov: Tensor) -> Tensor:
    return torch.cat([mean, cov.diagonal(dim1=1, dim2=2).sqrt()], 1)


def lz(block: Block, theta: Tensor) -> Tensor:
    """The standardised log-likelihood of each person's answers. Far below zero is aberrant."""
    chances = torch.stack(Curves.of(block, block.logits(theta[:, None])[:, 0]).chances)
    logs = chances.log()
    logs -= (chances * logs).sum(0)
    given = block.scores.minimum(block.lookup(block.decoder.highest)).long()
    observed, variance = logs.gather(0, given[None])[0], (chances * logs.square()).sum(0)
    return (observed * block.answered).sum(1) / (variance * block.answered).sum(1).sqrt()
