"""The `tied` encoder: natural-gradient steps on the ELBO, with the decoder's own weights.

    V <- (cov^-1 + sum_i w_i a_i a_i^T)^-1
    m <- m + V (sum_i r_i a_i - cov^-1 (m - mean))

r_i and -w_i are the slope and curvature of answer i's expected log-likelihood in its logit.
Each person gets as many layers as they need, so their result does not depend on the others.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from ml2p.vae.answers import Rows
from ml2p.vae.blocks import Block
from ml2p.vae.linalg import inverse, times

MOST_LAYERS = 40
LONGEST_STEP = 2.0  # in any one ability


class Posterior(NamedTuple):
    """q(theta) = N(mean, cov) for each person, and what their answers expect under it."""

    mean: Tensor  # [n, K]
    cov: Tensor  # [n, K, K]
    r: Tensor  # [n, L] the slope of each answer's expected log-likelihood in its logit
    w: Tensor  # [n, L] and its curvature, negated

    def take(self, rows: Rows) -> "Posterior":
        return Posterior(*(x[rows] for x in self))


class _Layer(NamedTuple):
    """A layer's input: a row for each person, or one row that all share."""

    mean: Tensor  # [n, K]
    gradient: Tensor  # [n, K] of the ELBO, by the mean
    w: Tensor  # [n, L] to build the next precision from
    rate: Tensor  # [n, 1] the share of a full step to take
    residual: Tensor  # [n, 1] the squared distance from the fixed point, in posterior deviations


def curve(z: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
    """E[sigmoid] and E[sigmoid'] of a logit N(z, v), by 3-point Gauss-Hermite quadrature.

    The second is the exact derivative of the quadrature, so that the ELBO and its gradient agree.
    """
    reach = (3 * v).clamp_(min=1e-4).sqrt_()  # the nodes are 0 and +-sqrt(3 v)
    high, low = (z + reach).sigmoid_(), (z - reach).sigmoid_()
    slope = (high - low).div_(reach.mul_(2))
    return high.add_(low).add_(z.sigmoid(), alpha=4).div_(6), slope


def by_term(block: Block, mean: Tensor, v: Tensor) -> tuple[list[Tensor], list[Tensor]]:
    """For each of the family's terms, r and w when the logit has variance v."""
    z, r, w = block.logits(mean[:, None]), [], []
    for term in block.family.terms:
        chance, slope = curve(term.logits(z)[:, 0], v)
        r.append(torch.addcmul(term.right, chance, term.present, value=-1))
        w.append(slope * term.present)
    return r, w


def total(block: Block, parts: list[Tensor]) -> Tensor:
    """The sum of something over the family's terms, each to its power."""
    first, *others = parts
    for term, part in zip(block.family.terms[1:], others, strict=True):
        first = first.add(part, alpha=term.power)
    return first


def _expectations(block: Block, mean: Tensor, v: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """r, w, and the curvature that a precision is built from."""
    r, by_terms = by_term(block, mean, v)
    w = total(block, by_terms)
    return total(block, r), w, block.family.curvature(w)


def encode(block: Block, tolerance: float) -> Posterior:
    """Each person's q, to within `tolerance` posterior standard deviations."""
    prior = block.decoder
    mean, one = prior.mean[None], prior.mean.new_ones(len(block), 1)
    r, _, w = _expectations(block, mean, block.lookup(prior.spread))
    return _refine(
        block, _Layer(mean, _gradient(block, mean, r), w, one, one * torch.inf), tolerance, 1
    )


def _gradient(block: Block, mean: Tensor, r: Tensor) -> Tensor:
    prior = block.decoder
    return block.combine(r[:, None])[:, 0] - (mean - prior.mean) @ prior.precision


def _refine(block: Block, layer: _Layer, tolerance: float, depth: int) -> Posterior:
    cov = inverse(block.information(layer.w).add_(block.decoder.precision))
    step = times(cov, layer.gradient)
    mean = layer.mean + step * (LONGEST_STEP / step.abs().amax(1, keepdim=True)).minimum(layer.rate)
    v = block.variance(cov)
    r, observed, w = _expectations(block, mean, v)
    gradient = _gradient(block, mean, r)
    if depth == 1:
        return _refine(block, layer._replace(mean=mean, gradient=gradient, w=w), tolerance, 2)

    q, change = Posterior(mean, cov, r, observed), w - layer.w
    # The second term is the precision's relative change, summed over directions.
    residual = (times(cov, gradient) * gradient).sum(1, keepdim=True)
    residual += (change * v).abs_().sum(1, keepdim=True).square_() / mean.shape[1]
    rows = (residual[:, 0] > tolerance**2).nonzero()[:, 0]
    if len(rows) and depth < MOST_LAYERS:
        # Steep items make full steps oscillate: slow down whoever is no longer closing in.
        rate = torch.where(residual > layer.residual / 2, layer.rate * 0.7, layer.rate).clamp_(
            min=0.3
        )
        following = _Layer(mean, gradient, torch.addcmul(layer.w, change, rate), rate, residual)
        rest = _refine(block[rows], _Layer(*(x[rows] for x in following)), tolerance, depth + 1)
        for whole, part in zip(q, rest, strict=True):
            whole[rows] = part
    return q
