"""The `mlp` encoder of Converse et al. (2021), doi:10.1007/s10994-021-06005-7."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from ml2p.vae.answers import Answers, scrambled
from ml2p.vae.blocks import Dense
from ml2p.vae.decoder import Decoder
from ml2p.vae.linalg import exponential
from ml2p.vae.tied import total

GAIN = 0.7  # of the starting weights: it keeps most abilities in an activation's straight part
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "elu": functional.elu,
    "exponential": torch.exp,
    "hard_sigmoid": lambda x: (0.2 * x + 0.5).clamp(0, 1),  # as Keras defined it
    "linear": lambda x: x,
    "relu": torch.relu,
    "selu": functional.selu,
    "sigmoid": torch.sigmoid,
    "softmax": lambda x: x.softmax(-1),
    "softplus": functional.softplus,
    "softsign": functional.softsign,
    "tanh": torch.tanh,
}


class Gaussian(NamedTuple):
    """N(mean, root root^T) for each person."""

    mean: Tensor  # [n, K]
    root: Tensor  # [n, K, K]
    log_det: Tensor  # [n] of the covariance

    @property
    def cov(self) -> Tensor:
        return self.root @ self.root.mT


def kl_divergence(q: Gaussian, prior: Decoder) -> Tensor:
    """KL(q || prior) for each person."""
    centred = q.mean - prior.mean
    trace = ((q.root.mT @ prior.precision) * q.root.mT).sum((1, 2))
    distance = ((centred @ prior.precision) * centred).sum(1)
    return (trace + distance - len(prior.cov) + prior.log_det - q.log_det) / 2


class Shape(NamedTuple):
    items: int
    skills: int
    hidden: Sequence[int]
    activations: Sequence[str]  # one for each hidden layer
    correlated: bool  # if not, the outputs are K means and K log variances
    sees_missing: bool  # if so, the inputs also say which items were not answered


def published_sizes(skills: int) -> tuple[int, int]:
    """16-8 for up to 4 skills, 32-16 for 6 and 64-32 for 20, as in the paper."""
    last = max(8, 1 << (3 * skills // 2).bit_length())
    return 2 * last, last


class Network(nn.Module):
    """Answers to a Gaussian in one pass. The covariance is exp(L) exp(L)^T, L lower-triangular."""

    centre: Tensor  # [I] the mean of each item's sign among those who answered it
    patterns: Tensor  # the `pattern_keys` of the answered items that it was trained for
    stretch: Tensor  # [K] with `shift`, what a link to another scale does to its outputs
    shift: Tensor

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape, k = shape, shape.skills
        sizes = [shape.items * (1 + shape.sees_missing), *shape.hidden]
        self.hidden = nn.ModuleList(nn.Linear(a, b) for a, b in pairwise(sizes))
        self.output = nn.Linear(sizes[-1], k + (k * (k + 1) // 2 if shape.correlated else k))
        self.register_buffer("centre", torch.zeros(shape.items))
        self.register_buffer("stretch", torch.ones(k))
        self.register_buffer("shift", torch.zeros(k))
        self.register_buffer("patterns", torch.zeros(0, dtype=torch.long))

    def forward(self, sign: Tensor) -> Gaussian:
        """`sign` is [n, I]: +1 right, -1 wrong, 0 not answered."""
        answered, k = sign.abs(), self.shape.skills
        x = torch.addcmul(sign, self.centre, answered, value=-1)
        if self.shape.sees_missing:
            x = torch.cat([x, answered - 1], 1)
        for layer, activation in zip(self.hidden, self.shape.activations, strict=True):
            x = ACTIVATIONS[activation](layer(x))
        mean, spread = self.output(x).tensor_split([k], 1)
        if not self.shape.correlated:
            return Gaussian(mean, (spread / 2).exp().diag_embed(), spread.sum(1))
        row, col = torch.tril_indices(k, k, device=x.device)
        lower = spread.new_zeros(len(x), k, k)
        lower[:, row, col] = spread
        return Gaussian(mean, exponential(lower), 2 * lower.diagonal(dim1=1, dim2=2).sum(1))

    @torch.no_grad()
    def start_from(self, decoder: Decoder, w: Tensor) -> None:
        """Begin near the decoder's linear posterior, given each item's mean precision weight.

        The first K units of each layer pass that posterior's mean along; the rest stay random.
        """
        k, items = self.shape.skills, self.shape.items
        cov = torch.linalg.inv(decoder.precision + decoder.a.T * w @ decoder.a)
        carried, origin = cov @ decoder.a.T / 2, torch.zeros(items)
        for layer, name in zip(
            [*self.hidden, self.output], [*self.shape.activations, None], strict=True
        ):
            units = min(k, layer.out_features)
            layer.weight[:units] = 0
            layer.weight[:units, : carried.shape[1]] = carried[:units] * (GAIN if name else 1)
            layer.bias[:units] = -layer.weight[:units, : len(origin)] @ origin
            if name:
                low, origin, high = (
                    ACTIVATIONS[name](torch.full([layer.out_features], x)) for x in (-0.5, 0.0, 0.5)
                )
                carried = torch.eye(k, units) / (GAIN * (high - low)[0].clamp(min=0.1))
        self.output.bias[:k] += decoder.mean
        self.output.weight[k:] = 0
        if self.shape.correlated:  # about the logarithm of the Cholesky factor
            root = torch.linalg.cholesky(cov)
            lower = (root / root.diagonal().outer(root.diagonal()).sqrt()).tril(
                -1
            ) + root.diagonal().log().diag()
            self.output.bias[k:] = lower[*torch.tril_indices(k, k)]
        else:
            self.output.bias[k:] = cov.diagonal().log()

    def trained_for(self, sign: Tensor) -> Tensor:
        """[n]: whose pattern of missing answers was common in training."""
        return torch.isin(pattern_keys(sign), self.patterns)


def pattern_keys(sign: Tensor) -> Tensor:
    """[n]: a hash of the set of items that each person answered."""
    return (
        (sign != 0) * (scrambled(torch.arange(1, sign.shape[1] + 1, device=sign.device)) >> 18)
    ).sum(1)


class Autoencoder(nn.Module):
    """The network and the decoder's free weights, with the paper's loss."""

    def __init__(
        self, network: Network, start: Decoder, q: Tensor, learn_a: bool, kl_weight: float
    ) -> None:
        super().__init__()
        self.network, self.prior, self.q, self.kl_weight = network, start, q, kl_weight
        self.a = nn.Parameter(start.a.clone(), requires_grad=learn_a)
        self.b = nn.Parameter(start.b.clone())
        self.guessing = None if start.guessing is None else nn.Parameter(start.guessing.clone())

    @torch.no_grad()
    def keep_in_bounds(self) -> None:
        self.a.clamp_(min=0)
        if self.guessing is not None:
            self.guessing.clamp_(0.002, 0.9)

    def decoder(self) -> Decoder:
        a, b = self.a * self.q, self.b * self.q.any(1)
        return replace(self.prior, a=a, b=b, guessing=self.guessing)

    def forward(self, sign: Tensor, noise: Tensor) -> Tensor:
        """Cross-entropy plus weighted KL, summed over persons. `noise` is [n, S, K] normal."""
        q = self.network(sign)
        theta = q.mean[:, None] + noise @ q.root.mT
        values = (sign.relu() + sign.abs() - 1).char()
        block = Dense(self.decoder(), Answers(values, keys=values[:, 0]))
        z, family = block.logits(theta), block.family
        terms = [
            functional.logsigmoid(term.logits(z) * term.sign[:, None]).mean(1) * term.sign.abs()
            for term in family.terms
        ]
        loglik = total(block, terms).sum(1) + family.constant()
        return (self.kl_weight * kl_divergence(q, self.prior) - loglik).sum()
