import numpy as np
import polars as pl
import pytest
import torch

import ml2p
from support import chances, rms, sample, thetas


def test_25_chosen_items_do_as_well_as_40_random_ones():
    truth, responses, theta = sample(3120, 500, 3)
    model = ml2p.fit(responses[120:], truth.q.frame())
    full, rng = responses[:120].drop("person").to_numpy(), np.random.default_rng(0)
    chosen = np.full(full.shape, np.nan)
    for known, answers in zip(chosen, full, strict=True):
        for _ in range(25):
            item = truth.q.items.index(model.next_item(known[None]))
            known[item] = answers[item]
    assert (np.isfinite(chosen).sum(1) == 25).all()
    at_random = np.where(rng.random(full.shape).argsort(1) < 40, full, np.nan)
    errors = [rms(thetas(model.score(x)) - theta[:120]) for x in (chosen, at_random)]
    assert errors[0] <= errors[1]


@pytest.mark.parametrize("family", ["2pl", "3pl", "graded"])
def test_the_choice_is_nearly_the_exact_best(family):
    truth, responses, _ = sample(2000, 30, 2, family=family)
    model = ml2p.fit(responses, truth.q.frame(), {"model.family": family})
    d, generator = model.estimate.decoder, torch.Generator().manual_seed(0)
    theta = torch.randn(20_000, 2, generator=generator).double() @ torch.linalg.cholesky(d.cov).T
    p = chances(theta, d.a, d.b, d.guessing, d.steps)
    shares = []
    for given in responses[:20].select(truth.q.items[:6]).rows(named=True):
        posterior = p[:, range(6), list(given.values())].prod(1)
        joint = p * (posterior / posterior.sum())[:, None, None]
        means = torch.einsum("nis,nk->isk", joint, theta - posterior @ theta / posterior.sum())
        gains = (means.square().sum(2) / joint.sum(0).clamp(min=1e-12)).sum(1)
        shares.append(gains[truth.q.items.index(model.next_item(given))] / gains[6:].max())
    assert np.mean(shares) > 0.95


def test_first_last_and_limited_choices(small):
    _, responses, model = small
    assert model.next_item() == model.next_item({}) == model.next_item({"i001": None})
    assert model.next_item(responses[:1]) is None
    assert model.next_item({"i001": 1}, among=["i001", "i004"]) == "i004"
    with pytest.raises(ml2p.InputError, match="one person"):
        model.next_item(responses[:2])
    with pytest.raises(ml2p.InputError, match="no item i999"):
        model.next_item(among=["i999"])
    with pytest.raises(ml2p.InputError, match="'2' at item i001"):
        model.next_item(pl.DataFrame({"i001": 2}))
    with pytest.raises(ml2p.InputError, match="no item i999"):
        model.next_item({"i001": 1, "i999": 0})
