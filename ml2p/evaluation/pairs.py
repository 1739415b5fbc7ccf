"""Statistics of pairs of items: SRMSR, and Yen's Q3 for local dependence."""

from typing import NamedTuple

import torch
from torch import Tensor

from ml2p.vae.blocks import Block
from ml2p.vae.decoder import Decoder
from ml2p.vae.draws import population_points
from ml2p.vae.tied import Posterior

MOST_ITEMS = 2500  # of a larger bank, the most answered ones are paired
FEWEST_PERSONS = 30  # who answered both items
DEPENDENT = 0.2  # Q3 above its mean over all pairs
FALSE_ALARM = 0.01  # the chance that any sound pair is significant


class Dependence(NamedTuple):
    first: int
    second: int
    q3: float
    persons: int


class PairFit:
    """Sums over the persons who answered both items, for answers y and residuals e."""

    def __init__(self, decoder: Decoder, answers: Tensor) -> None:
        self.decoder, device = decoder, decoder.a.device
        self.items = answers.topk(min(MOST_ITEMS, len(answers))).indices.sort().values.to(device)
        size = len(self.items)
        self.places = self.items.new_full((len(answers),), size)  # a spare place for the others
        self.places[self.items] = torch.arange(size, device=device)
        self.sums = torch.zeros(6, size + 1, size + 1, dtype=torch.float64, device=device)

    def add(self, block: Block, q: Posterior) -> None:
        answered = block.sign.abs()
        y = block.correct
        e = y - block.logits(q.mean[:, None])[:, 0].sigmoid() * answered
        factors = (
            (answered, answered),
            (y, answered),
            (y, y),
            (e, answered),
            (e * e, answered),
            (e, e),
        )
        if block.items.ndim == 1:
            for total, (left, right) in zip(self.sums, factors, strict=True):
                total[:-1, :-1] += left[:, self.items].T @ right[:, self.items]
            return
        places = block.lookup(self.places)
        cells = (places[..., None] * len(self.sums[0]) + places[:, None]).flatten()
        for total, (left, right) in zip(self.sums, factors, strict=True):
            total.view(-1).scatter_add_(
                0, cells, (left[..., None] * right[:, None]).flatten().double()
            )

    def results(self) -> tuple[float, float, list[Dependence]]:
        """SRMSR, about what chance alone would make it, and the dependent pairs, worst first."""
        n, y, yy, e, e_square, ee = self.sums[:, :-1, :-1]
        observed, q3 = _correlation(n, y, y, yy), _correlation(n, e, e_square, ee)
        used = ((n >= FEWEST_PERSONS) & observed.isfinite() & q3.isfinite()).tril(-1)
        theta = population_points(self.decoder.to(n.device, torch.float64), 8192).float()
        p = (theta @ self.decoder.a[self.items].T - self.decoder.b[self.items]).sigmoid()
        mean = p.mean(0)
        scaled = (p - mean) / (mean * (1 - mean) * len(p)).sqrt()
        srmsr = (observed - scaled.T @ scaled)[used].square().mean().sqrt()

        excess = q3 - q3[used].mean()
        critical = -torch.special.ndtri(FALSE_ALARM / used.sum().double())
        # Items that nearly all get right, or wrong, carry their evidence in few persons.
        rare = (y * (1 - y / n)).minimum(y.T * (1 - y.T / n))
        second, first = (
            (used & (excess > DEPENDENT) & (excess * (4 * rare).sqrt() > critical)).nonzero().T
        )
        columns = self.items[first], self.items[second], q3[second, first], n[second, first].long()
        pairs = map(Dependence._make, zip(*(column.tolist() for column in columns), strict=True))
        return (
            float(srmsr),
            float(n[used].reciprocal().mean().sqrt()),
            sorted(pairs, key=lambda pair: -pair.q3),
        )


def _correlation(n: Tensor, x: Tensor, x_square: Tensor, xy: Tensor) -> Tensor:
    variance = x_square - x * x / n
    return (xy - x * x.T / n) / (variance * variance.T).sqrt()
