import numpy as np
import pytest
import torch
from torch.distributions import MultivariateNormal, kl_divergence

from ml2p.training.design import Design
from ml2p.training.parameters import Parameters
from ml2p.training.passes import Sums
from ml2p.vae.blocks import blocks
from ml2p.vae.bounds import importance, variational, weighted
from ml2p.vae.draws import Draws
from ml2p.vae.linalg import exponential, inverse
from ml2p.vae.tied import encode
from support import answers_of, decoder_of, quadrature, sample, with_missing

CPU = torch.device("cpu")
layouts = pytest.mark.parametrize("gathered", [False, True])


def with_unused_scores(truth):
    """The first item has no score 0, and the second none of 2."""
    return np.vstack([[-np.inf, 0, 1, np.inf], [0, 1.2, 1.2, 2], truth.steps[2:]])


def setting(skills, gathered, rasch=False, family="2pl"):
    changes = {"steps": with_unused_scores} if family == "graded" else {}
    truth, wide, _ = sample(40, 8, skills, skills, family, **changes)
    wide, decoder = with_missing(wide, 0.3), decoder_of(truth)
    (block,) = blocks([answers_of(wide, gathered)], decoder)
    parameters = Parameters(Design(torch.tensor(truth.q.loads), rasch=rasch), decoder, CPU)
    return answers_of(wide).values, block, parameters


def gradient(parameters, block, moments):
    sums = Sums.of(block, moments, torch.ones(len(block)).double(), block.decoder)
    return parameters.gradient(block.decoder, *sums)


def elbo(values, decoder, mean, cov):
    z, v = mean @ decoder.a.T - decoder.b, torch.einsum("ik,nkl,il->ni", decoder.a, cov, decoder.a)
    nodes, weights = map(torch.tensor, np.polynomial.hermite_e.hermegauss(3))
    logits = (z[..., None] + v.sqrt()[..., None] * nodes) * (2 * values[..., None] - 1)
    expected = torch.nn.functional.logsigmoid(logits) @ (weights / weights.sum())
    kl = kl_divergence(MultivariateNormal(mean, cov), MultivariateNormal(decoder.mean, decoder.cov))
    return expected[values >= 0].sum() - kl.sum()


@layouts
@pytest.mark.parametrize("rasch", [False, True])
def test_elbo_gradient_agrees_with_autograd(gathered, rasch):
    values, block, parameters = setting(3, gathered, rasch)
    q = encode(block, 1e-10)
    x = parameters.vector(block.decoder).requires_grad_()
    mean, root = q.mean.clone().requires_grad_(), torch.linalg.cholesky(q.cov).requires_grad_()
    elbo(values, parameters.decoder(x), mean, root @ root.mT).backward()
    assert max(mean.grad.abs().max(), root.grad.abs().max()) < 1e-7  # the encoder's optimum
    torch.testing.assert_close(
        gradient(parameters, block, variational(block, q)), x.grad, atol=1e-6, rtol=0
    )


@layouts
@pytest.mark.parametrize("skills", [1, 2])
@pytest.mark.parametrize("family", ["2pl", "3pl", "graded"])
def test_importance_weighting_agrees_with_quadrature(gathered, skills, family):
    values, block, parameters = setting(skills, gathered, family=family)
    x = parameters.vector(block.decoder).requires_grad_()
    decoder = parameters.decoder(x)
    loglik, mean, sd = quadrature(
        values, decoder.a, decoder.b, decoder.cov, c=decoder.guessing, steps=decoder.steps
    )
    loglik.sum().backward()
    q, noise = encode(block, 0.01), Draws(16_384, 16, skills, 0, CPU)[block.answers.keys].double()
    moments = weighted(block, q, noise)
    torch.testing.assert_close(importance(block, q, noise).loglik, loglik, atol=3e-3, rtol=0)
    torch.testing.assert_close(moments.mean, mean, atol=3e-3, rtol=0)
    torch.testing.assert_close(moments.cov.diagonal(dim1=1, dim2=2).sqrt(), sd, atol=5e-3, rtol=0)
    torch.testing.assert_close(gradient(parameters, block, moments), x.grad, atol=0.01, rtol=0)


def test_few_draws_do_not_bias_the_slopes_of_many_skills():
    truth, wide, _ = sample(1200, 200, 20)
    decoder = decoder_of(truth).to(CPU, torch.float32)
    sums = dict.fromkeys([8, 64], 0)
    for block in blocks([answers_of(wide)], decoder):
        q = encode(block, 0.25)
        for pairs in sums:
            moments = weighted(block, q, Draws(pairs, 1200, 20, 0, CPU)[block.answers.keys])
            sums[pairs] += (block.total_gradient(moments.items)[:, :-1] * decoder.a).sum()
    # By the logarithm of all slopes, in which a person has an information of about 15.
    assert abs(sums[8] - sums[64]) / (1200 * 15) < 0.003


def test_prior_gradient_and_barrier_agree_with_autograd():
    _, block, parameters = setting(3, False)
    loads = block.decoder.a > 0

    def log_prior(x):
        decoder = parameters.decoder(x)
        a = decoder.a[loads]
        centre = (a.sum() + 1) / (len(a) + 1)  # its most probable value
        slopes = ((a - centre).square().sum() + (centre - 1) ** 2) / 8
        return decoder.cov.logdet() - slopes - decoder.b.square().sum() / 50

    x, split = parameters.vector(block.decoder), parameters.n_item
    torch.testing.assert_close(
        parameters.prior_gradient(block.decoder), torch.autograd.functional.jacobian(log_prior, x)
    )
    curvature = -torch.autograd.functional.hessian(log_prior, x)
    torch.testing.assert_close(parameters.barrier(block.decoder), curvature[split:, split:])


@pytest.mark.parametrize("size", [1, 2, 7, 20, 41, 70])
def test_inverse_and_exponential_agree_with_torch(size):
    x = torch.randn(
        50, size, size, dtype=torch.float64, generator=torch.Generator().manual_seed(size)
    )
    matrices = x @ x.mT + torch.eye(size)
    torch.testing.assert_close(inverse(matrices.clone()), torch.linalg.inv(matrices))
    torch.testing.assert_close(
        exponential(x.tril()), torch.linalg.matrix_exp(x.tril()), rtol=1e-6, atol=1e-6
    )
