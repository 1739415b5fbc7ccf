"""The two training objectives, the ELBO and the importance-weighted bound, and their gradients.

Both gradients are posterior expectations, so neither needs a backward pass:

    d a_i = E[rho_i theta]     d b_i = -E[rho_i]     rho_i: the slope of ln P(answer i) in its logit
    d cov = cov^-1 (E[(theta - mean)(theta - mean)^T] - cov) cov^-1 / 2
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from ml2p.vae.answers import scrambled
from ml2p.vae.blocks import Block, ItemGradient, slices
from ml2p.vae.tied import Posterior, by_term, total


class Moments(NamedTuple):
    """What a block's posteriors say about its persons and about the items."""

    mean: Tensor  # [n, K]
    cov: Tensor  # [n, K, K]
    items: ItemGradient


def variational(block: Block, q: Posterior) -> Moments:
    """Expectations under q, which give the ELBO's gradient once the encoder has settled."""
    shape = None
    if block.decoder.shape.numel():
        shape = block.family.shape_gradient(by_term(block, q.mean, block.variance(q.cov))[0])
    items = ItemGradient(q.r[:, None], _with_bias(q.mean[:, None]), q.w, q.cov, shape)
    return Moments(q.mean, q.cov, items)


class Sample(NamedTuple):
    """Draws from q, and how they compare with the true posterior."""

    d: Tensor  # [n, S, K] each draw less q's mean
    theta: Tensor  # [n, S, K]
    pull: Tensor  # [n, S, K] the prior's, cov^-1 (theta - mean)
    p: list[Tensor]  # [n, S, L] the probability of each of the family's terms
    log_weights: Tensor  # [n, S] up to a constant for each person
    loglik: Tensor  # [n] the importance-weighted bound on the marginal log-likelihood


def importance(block: Block, q: Posterior, noise: Tensor) -> Sample:
    """`noise` is [n, S / 2, K] standard normal; each draw also serves mirrored."""
    prior, root = block.decoder, torch.linalg.cholesky(q.cov)
    noise, log_density = _proposed(block, noise)
    d = noise @ root.mT
    d = torch.cat([d, -d], 1)
    theta = q.mean[:, None] + d
    centred = theta - prior.mean
    pull = centred @ prior.precision
    z, terms = block.logits(theta), block.family.terms
    p = [(t.logits(z) * t.sign[:, None]).clamp_(min=-40).sigmoid_() for t in terms]
    product = p[0]
    for term, chance in zip(terms[1:], p[1:], strict=True):
        product = product * chance if term.power > 0 else product / chance
    log_weights = _log_product(product)
    log_weights -= log_density.tile(2) + (pull * centred).sum(-1) / 2

    absent = total(block, [(1 - t.sign.abs()).sum(1) for t in terms])  # each counted as one half
    loglik = log_weights.logsumexp(1) - math.log(d.shape[1]) + absent * math.log(2)
    loglik += block.family.constant()
    loglik += root.diagonal(dim1=1, dim2=2).log().sum(1) - prior.log_det / 2
    return Sample(d, theta, pull, p, log_weights, loglik)


def _proposed(block: Block, noise: Tensor) -> tuple[Tensor, Tensor]:
    """The draws to use, and their log density less the standard normal's constant.

    Where the family asks for it, a quarter of them are widened, to reach into the tails.
    """
    squares, (_, pairs, skills) = noise.square().sum(-1), noise.shape
    if not block.family.widening:
        return noise, squares / -2
    wider = 1 + block.family.widening / skills**0.5  # as far from q for any K
    # One quarter of a Sobol set is not normal by itself, so persons take turns.
    quarters = torch.arange(pairs, device=noise.device) * 4 // pairs
    turns = (scrambled(block.answers.keys) >> 40) % 4
    scale = torch.where(quarters == turns[:, None], wider, 1.0)
    halves = squares * scale.square() / 2
    narrow, wide = math.log(3 / 4) - halves, math.log(wider**-skills / 4) - halves / wider**2
    return noise * scale[..., None], narrow.logaddexp(wide)


def weighted(block: Block, q: Posterior, noise: Tensor) -> Moments:
    """Expectations under the true posterior, by importance sampling from q.

    Stein's identities, E[s] = 0 and E[s d^T] = -I for the posterior's score s and d = theta - m,
    serve as control variates. They remove all sampling error where the posterior is Gaussian, so
    the few draws are spent on its departure from that alone.
    """
    signs, cov = [term.sign[:, None] for term in block.family.terms], q.cov.contiguous()
    d, theta, pull, p, log_weights, _ = importance(block, q._replace(cov=cov), noise)
    weights = log_weights.softmax(1)[:, None]  # [n, 1, S]
    slopes = [torch.addcmul(s, s, x, value=-1, out=x) for s, x in zip(signs, p, strict=True)]
    rho = total(block, slopes)

    score = (block.combine(rho) - pull) @ cov  # V s
    weighted_d = d * weights.mT
    shift = weights @ score  # corrects E[d]
    excess = score.mT @ weighted_d
    stretch = cov + (excess + excess.mT) / 2  # corrects E[d d^T]
    centre = weights @ d
    offset = centre + shift
    posterior_cov = d.mT @ weighted_d + stretch - offset.mT * offset
    # The same corrections reach the items through rho_i ~ E[rho_i] - w_i a_i . d. Shifting theta
    # multiplies two sampling errors, `shift` and `centre`, whose product would bias every a.
    spread = _with_bias(q.mean)[..., None] * shift
    spread[:, :-1] += stretch - shift.mT * centre
    shape = None
    if block.decoder.shape.numel():
        moved, (_, w) = block.project(shift), by_term(block, q.mean, block.variance(q.cov))
        r = [(weights @ s - moved * x[:, None])[:, 0] for s, x in zip(slopes, w, strict=True)]
        shape = block.family.shape_gradient(r)
    items = ItemGradient(rho, _with_bias(theta + shift) * weights.mT, q.w, spread, shape)
    return Moments(q.mean + offset[:, 0], posterior_cov, items)


def in_parts(block: Block, q: Posterior, pairs: int) -> Iterator[tuple[Block, Posterior]]:
    """Split a block so that `weighted` with so many pairs of draws stays within the cache."""
    width = max(block.answers.values.shape[1], 2 * q.mean.shape[1])
    for rows in slices(len(block), pairs * width, q.mean.device):
        yield block[rows], q.take(rows)


def _log_product(p: Tensor) -> Tensor:
    """Over the last axis. Logarithms are slow, and float64 holds the product of 64 chances."""
    runs = torch.stack([run.prod(-1, dtype=torch.float64) for run in p.split(64, -1)])
    return runs.clamp_(min=1e-300).log_().sum(0).to(p.dtype)


def _with_bias(theta: Tensor) -> Tensor:
    """The derivative of a logit by (a, b): theta, then -1."""
    return torch.nn.functional.pad(theta, (0, 1), value=-1)
