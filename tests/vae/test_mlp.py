from typing import get_args

import pytest
import torch
from torch.distributions import MultivariateNormal

from ml2p.config import Activation
from ml2p.vae.decoder import Decoder
from ml2p.vae.mlp import ACTIVATIONS, Network, Shape, kl_divergence, published_sizes


def random_posteriors(seed, correlated, scale):
    torch.manual_seed(seed)
    network = Network(Shape(10, 4, (8, 6), ("tanh", "linear"), correlated, True)).double()
    torch.nn.init.normal_(network.output.weight, std=scale)
    return network(torch.randint(-1, 2, (50, 10)).double())


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("correlated", [True, False])
def test_any_output_gives_a_positive_definite_covariance(seed, correlated):
    q = random_posteriors(seed, correlated, scale=2)
    assert torch.linalg.eigvalsh(q.cov).min() > 0
    assert q.root.equal(q.root.tril())
    torch.testing.assert_close(q.log_det, q.cov.logdet(), atol=1e-5, rtol=0)


@pytest.mark.parametrize("correlated", [True, False])
def test_kl_equals_torch_distributions(correlated):
    q, x = random_posteriors(0, correlated, scale=0.5), torch.randn(4, 6).double()
    prior = Decoder(torch.ones(10, 4), torch.zeros(10), x[:, 0], x @ x.T)
    expected = torch.distributions.kl_divergence(
        MultivariateNormal(q.mean, q.cov), MultivariateNormal(prior.mean, prior.cov)
    )
    torch.testing.assert_close(kl_divergence(q, prior), expected)


def test_default_sizes_are_the_papers():
    assert [published_sizes(k) for k in (3, 4, 6, 20)] == [(16, 8), (16, 8), (32, 16), (64, 32)]


def test_every_activation_can_be_set():
    assert set(get_args(Activation)) == set(ACTIVATIONS)
