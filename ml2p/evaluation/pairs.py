"""Statistics of pairs of items: SRMSR, and Yen's Q3 for local dependence."""

from typing import NamedTuple

import torch
from torch import Tensor

from ml2p.vae.blocks import Block
from ml2p.vae.curves import Curves, curves_at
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
    """Sums over the persons who answered both items, for credits y and residuals e."""

    def __init__(self, decoder: Decoder, answers: Tensor) -> None:
        self.decoder, device = decoder, decoder.a.device
        self.items = answers.topk(min(MOST_ITEMS, len(answers))).indices.sort().values.to(device)
        size = len(self.items)
        self.places = self.items.new_full((len(answers),), size)  # a spare place for the others
        self.places[self.items] = torch.arange(size, device=device)
        self.sums: dict[str, Tensor] = {}

    def add(self, block: Block, q: Posterior) -> None:
        answered, y = block.answered, block.credits
        e = y - Curves.of(block, block.logits(q.mean[:, None])[:, 0]).credit * answered
        factors = {"one": (answered, answered), "y": (y, answered), "yy": (y, y)}
        factors |= {"e": (e, answered), "e2": (e * e, answered), "ee": (e, e)}
        if block.decoder.steps is not None:
            factors["y2"] = y * y, answered
        if block.answers.weights is not None:
            weights = block.answers.weights.to(y.dtype)
            factors = {name: (x * weights[:, None], z) for name, (x, z) in factors.items()}
            factors["n"] = answered, answered
        size, complete = len(self.items) + 1, bool(answered.min() == 1)
        if block.items.ndim > 1:
            places = block.lookup(self.places)
            cells = (places[..., None] * size + places[:, None]).flatten()
        for name, (left, right) in factors.items():
            if name not in self.sums:
                self.sums[name] = left.new_zeros(size, size, dtype=torch.float64)
            total = self.sums[name]
            if block.items.ndim > 1:
                products = left.double()[..., None] * right.double()[:, None]
                total.view(-1).scatter_add_(0, cells, products.flatten())
            elif complete and right is answered:
                total[:-1, :-1] += left.sum(0)[self.items, None]
            else:
                total[:-1, :-1] += self._paired(left).T @ self._paired(right)

    def _paired(self, x: Tensor) -> Tensor:
        return x if len(self.items) == x.shape[1] else x[:, self.items]

    def merge(self, other: "PairFit") -> None:
        self.sums |= {name: x + self.sums.get(name, 0) for name, x in other.sums.items()}

    def results(self) -> tuple[float, float, list[Dependence]]:
        """SRMSR, about what chance alone would make it, and the dependent pairs, worst first."""
        sums = {name: total[:-1, :-1] for name, total in self.sums.items()}
        one, y = sums["one"], sums["y"]
        n, y_square = sums.get("n", one), sums.get("y2", y)
        observed = _correlation(one, y, y_square, sums["yy"])
        q3 = _correlation(one, sums["e"], sums["e2"], sums["ee"])
        used = ((n >= FEWEST_PERSONS) & observed.isfinite() & q3.isfinite()).tril(-1)
        theta = population_points(self.decoder.to(n.device, torch.float64), 8192).float()
        curves = curves_at(self.decoder.with_items(self.decoder.items[self.items]), theta)
        centred = curves.credit - curves.credit.mean(0)
        scaled = centred / (centred.square() + curves.moments()[0]).sum(0).sqrt()
        srmsr = (observed - scaled.T @ scaled)[used].square().mean().sqrt()

        excess = q3 - q3[used].mean()
        critical = -torch.special.ndtri(FALSE_ALARM / used.sum().double())
        # Items that nearly all get right, or wrong, carry their evidence in few persons.
        spread = (y_square - y * y / one) * n / one
        rare = spread.minimum(spread.T)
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
