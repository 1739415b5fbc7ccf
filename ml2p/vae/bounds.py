"""The two training objectives, the ELBO and the importance-weighted bound, and their gradients.

Both gradients are posterior expectations, so neither needs a backward pass:

    d a_i = E[rho_i theta]     d b_i = -E[rho_i]     rho_i = y_i - sigmoid(a_i . theta - b_i)
    d cov = cov^-1 (E[(theta - mean)(theta - mean)^T] - cov) cov^-1 / 2
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from ml2p.vae.blocks import Block, ItemGradient, slices
from ml2p.vae.tied import Posterior


class Moments(NamedTuple):
    """What a block's posteriors say about its persons and about the items."""

    mean: Tensor  # [n, K]
    cov: Tensor  # [n, K, K]
    items: ItemGradient


def variational(block: Block, q: Posterior) -> Moments:
    """Expectations under q, which give the ELBO's gradient once the encoder has settled."""
    return Moments(
        q.mean, q.cov, ItemGradient(q.r[:, None], _with_bias(q.mean[:, None]), q.w, q.cov)
    )


class Sample(NamedTuple):
    """Draws from q, and how they compare with the true posterior."""

    d: Tensor  # [n, S, K] each draw less q's mean
    theta: Tensor  # [n, S, K]
    pull: Tensor  # [n, S, K] the prior's, cov^-1 (theta - mean)
    p: Tensor  # [n, S, L] the probability of the answer given
    log_weights: Tensor  # [n, S] up to a constant for each person
    loglik: Tensor  # [n] the importance-weighted bound on the marginal log-likelihood


def importance(block: Block, q: Posterior, noise: Tensor) -> Sample:
    """`noise` is [n, S / 2, K] standard normal; each draw also serves mirrored."""
    prior, root = block.decoder, torch.linalg.cholesky(q.cov)
    d = noise @ root.mT
    d = torch.cat([d, -d], 1)
    theta = q.mean[:, None] + d
    centred = theta - prior.mean
    pull = centred @ prior.precision
    p = block.logits(theta).mul_(block.sign[:, None]).clamp_(min=-80).sigmoid_()
    log_weights = p.log().sum(-1) + (noise.square().sum(-1).tile(2) - (pull * centred).sum(-1)) / 2

    unanswered = (1 - block.answered).sum(1)  # each has counted as a probability of one half
    loglik = log_weights.logsumexp(1) - math.log(d.shape[1]) + unanswered * math.log(2)
    loglik += root.diagonal(dim1=1, dim2=2).log().sum(1) - prior.log_det / 2
    return Sample(d, theta, pull, p, log_weights, loglik)


def weighted(block: Block, q: Posterior, noise: Tensor) -> Moments:
    """Expectations under the true posterior, by importance sampling from q.

    Stein's identities, E[s] = 0 and E[s d^T] = -I for the posterior's score s and d = theta - m,
    serve as control variates. They remove all sampling error where the posterior is Gaussian, so
    the few draws are spent on its departure from that alone.
    """
    sign, cov = block.sign[:, None], q.cov.contiguous()
    d, theta, pull, p, log_weights, _ = importance(block, q._replace(cov=cov), noise)
    weights = log_weights.softmax(1)[:, None]  # [n, 1, S]
    rho = torch.addcmul(sign, sign, p, value=-1, out=p)

    score = (rho @ block.a - pull) @ cov  # V s
    weighted_d = d * weights.mT
    shift = weights @ score  # corrects E[d]
    excess = score.mT @ weighted_d
    stretch = cov + (excess + excess.mT) / 2  # corrects E[d d^T]
    offset = weights @ d + shift
    posterior_cov = d.mT @ weighted_d + stretch - offset.mT * offset
    # The same corrections reach the items through rho_i ~ E[rho_i] - w_i a_i . d.
    spread = _with_bias(q.mean)[..., None] * shift
    spread[:, :-1] += stretch
    items = ItemGradient(rho, _with_bias(theta + shift) * weights.mT, q.w, spread)
    return Moments(q.mean + offset[:, 0], posterior_cov, items)


def in_parts(block: Block, q: Posterior, pairs: int) -> Iterator[tuple[Block, Posterior]]:
    """Split a block so that `weighted` with so many pairs of draws stays within the cache."""
    width = max(block.sign.shape[1], 2 * q.mean.shape[1])
    for rows in slices(len(block), pairs * width, q.mean.device):
        yield block[rows], q.take(rows)


def _with_bias(theta: Tensor) -> Tensor:
    """The derivative of a logit by (a, b): theta, then -1."""
    return torch.nn.functional.pad(theta, (0, 1), value=-1)
