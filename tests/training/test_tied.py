import numpy as np
import polars as pl
import pytest
import torch

import ml2p
from ml2p.pipeline.reproduction import difference
from ml2p.training import effort, information
from ml2p.training.covariance import estimate_covariance
from ml2p.training.design import Design
from ml2p.training.loop import train_tied
from ml2p.training.share import Share
from support import answers_of, long, quadrature, rms, sample, thetas, with_missing, z_scores


def equal_correlations(value):
    return lambda truth: np.where(np.eye(len(truth.cov)), 1, value)


DESIGNS = {
    "one skill": {"persons": 3000, "items": 30, "skills": 1},
    "correlations of .85": {
        "persons": 4000,
        "items": 40,
        "skills": 4,
        "cov": equal_correlations(0.85),
    },
    "negative correlations": {
        "persons": 3000,
        "items": 30,
        "skills": 3,
        "cov": equal_correlations(-0.4),
    },
    "steep items": {"persons": 3000, "items": 30, "skills": 3, "a": lambda t: 2.2 * t.a},
    "fewer persons than parameters": {"persons": 250, "items": 120, "skills": 3},
}


@pytest.mark.parametrize("design", DESIGNS)
def test_intervals_cover_the_truth(design):
    z = []
    for seed in range(5):
        truth, responses, _ = sample(seed=seed, **DESIGNS[design])
        model = ml2p.fit(responses, truth.q.frame())
        assert model.converged
        z.extend(z_scores(model, truth))
    assert 0.91 <= np.mean(np.abs(z) < 1.96) <= 0.98
    assert rms(z) <= 1.15


def test_95_percent_missing():
    truth, _, theta = sample(20_000, 400, 4)
    model = ml2p.fit(truth.respond(theta, np.random.default_rng(1), per_person=20), truth.q.frame())
    assert model.converged
    assert 0.91 <= np.mean(np.abs(z_scores(model, truth)) < 1.96) <= 0.98


def test_a_rare_item_gets_the_errors_that_all_persons_would_give(monkeypatch):
    truth, responses, _ = sample(60_000, 20, 2)
    responses = responses.with_columns(pl.when(pl.int_range(pl.len()) < 200).then("i020"))
    sampled = ml2p.fit(responses, truth.q.frame())
    monkeypatch.setattr(effort, "_rounded", lambda rate: 1.0)
    everyone = ml2p.fit(responses, truth.q.frame())
    assert 0 < difference(everyone, sampled) < 0.1
    assert (sampled.estimate.errors.b / everyone.estimate.errors.b - 1).abs().max() < 0.05


def test_threads_do_not_change_a_fit_or_its_evaluation():
    truth, responses, _ = sample(30_000, 60, 3)
    allowed, found = torch.get_num_threads(), []
    for threads in 1, 3:
        torch.set_num_threads(threads)
        model = ml2p.fit(responses, truth.q.frame())
        found.append((model, ml2p.evaluate(model, responses).metrics))
        assert torch.get_num_threads() == threads
    torch.set_num_threads(allowed)
    assert difference(found[0][0], found[1][0]) < 0.001
    assert found[0][1] == pytest.approx(found[1][1], rel=1e-3)


def test_300000_persons_show_no_bias():
    truth, responses, _ = sample(300_000, 28, 4)
    model = ml2p.fit(responses, truth.q.frame())
    assert model.converged
    assert rms(z_scores(model, truth)) <= 1.3


def test_estimates_and_errors_are_those_of_the_exact_likelihood(small):
    truth, responses, model = small
    fitted, errors, loads = (
        model.estimate.decoder,
        model.estimate.errors,
        torch.tensor(truth.q.loads),
    )
    values, count = answers_of(responses).values, int(loads.sum())

    def log_posterior(x):
        a, b = torch.zeros_like(fitted.a).masked_scatter(loads, x[:count]), x[count:-1]
        cov = torch.eye(2) + x[-1] * (1 - torch.eye(2).double())
        prior = cov.logdet() - (x[:count] - x[:count].mean()).square().sum() / 8 - b @ b / 50
        return quadrature(values, a, b, cov, 25)[0].sum() + prior

    x, se = (torch.cat([d.a[loads], d.b, d.cov[0, 1:]]) for d in (fitted, errors))
    covariance = torch.linalg.inv(-torch.autograd.functional.hessian(log_posterior, x))
    newton_step = covariance @ torch.autograd.functional.jacobian(log_posterior, x)
    assert (newton_step / se).abs().max() < 0.15
    torch.testing.assert_close(se, covariance.diagonal().sqrt(), rtol=0.12, atol=0)


def test_errors_by_item_are_near_those_of_the_full_matrix(monkeypatch):
    truth, responses, _ = sample(5000, 90, 3)
    full = ml2p.fit(responses, truth.q.frame())
    monkeypatch.setattr(information.empty_information, "__defaults__", (0,))
    by_item = ml2p.fit(responses, truth.q.frame())
    ratio = by_item.estimate.errors.b / full.estimate.errors.b
    assert not ratio.eq(1).any()
    assert (ratio - 1).abs().max() < 0.1
    assert difference(full, by_item) < 0.1


@pytest.mark.parametrize("seed", range(4))
def test_order_sharding_and_form_do_not_change_a_fit(seed, tmp_path):
    rng = np.random.default_rng(seed)
    truth, wide, _ = sample(int(rng.choice([600, 9000])), 48, int(rng.integers(1, 4)), seed)
    wide = with_missing(wide, [0, 0.3, 0.9, 0.5][seed])
    expected = ml2p.fit(wide, truth.q.frame())
    for name, form in {"wide": wide, "long": long(wide)}.items():
        shuffled = form.sample(fraction=1, shuffle=True, seed=seed)
        cuts = [0, *sorted(rng.integers(form.height, size=3)), form.height]
        (tmp_path / name).mkdir()
        for number in range(4):
            shard = shuffled[cuts[number] : cuts[number + 1]].select(rng.permutation(form.columns))
            shard.write_parquet(tmp_path / name / f"{number}.parquet")
        assert difference(expected, ml2p.fit(tmp_path / name, truth.q.frame())) < 0.1


def test_a_fit_cut_short_says_so():
    truth, responses, _ = sample(20_000, 20, 2)
    model = ml2p.fit(responses, truth.q.frame(), {"train.max_passes": 1})
    assert not model.converged
    assert "NOT converged" in model.warnings[0]


def test_training_resumes_to_the_same_estimates():
    truth, responses, _ = sample(20_000, 20, 2)
    share, design, states = (
        Share.of([answers_of(responses)], 20),
        Design(torch.tensor(truth.q.loads)),
        [],
    )
    start = estimate_covariance(share, design)
    whole = train_tied(
        share, design, start, report=lambda progress: states.append(progress.state())
    )
    resumed = train_tied(share, design, start, resume=states[0])
    assert resumed.convergence.curve[0] == whole.convergence.curve[0]
    assert rms(((resumed.decoder.b - whole.decoder.b) / whole.errors.b).numpy()) < 0.1


def test_1pl_learns_the_variances():
    cov = np.array([[2.25, 0.6], [0.6, 0.64]])
    truth, responses, theta = sample(8000, 24, 2, a=lambda t: t.q.loads * 1.0, cov=lambda _: cov)
    model = ml2p.fit(responses, truth.q.frame(), {"model.family": "1pl"})
    assert np.array_equal(model.estimate.decoder.a, truth.q.loads)
    assert model.population["sd"].to_list() == pytest.approx([1.5, 0.8], abs=0.05)
    assert model.correlation[0, "s02"] == pytest.approx(0.5, abs=3 * model.correlation_se[0, "s02"])
    assert 0.01 < model.correlation_se[0, "s02"] < 0.03
    assert rms(thetas(model.score(responses)) - theta) < 0.6


@pytest.mark.parametrize("encoder", ["tied", "mlp"])
def test_fixed_covariances(encoder, small, tmp_path):
    truth, responses, _ = small
    pl.DataFrame(
        {"skill": ["s02", "s01"], "s01": [0.3, 1], "s02": [1, 0.3]}, strict=False
    ).write_csv(tmp_path / "c.csv")
    sums = responses.drop("person").to_numpy() @ truth.q.loads.astype(float)
    for settings, expected in [
        ({"method": "independent"}, 0),
        ({"method": "pearson"}, np.corrcoef(sums.T)[0, 1]),
        ({"method": "known", "file": tmp_path / "c.csv"}, 0.3),
    ]:
        config = {"covariance": settings, "model.encoder": encoder, "train.epochs": 2}
        model = ml2p.fit(responses, truth.q.frame(), config)
        assert model.correlation[0, "s02"] == pytest.approx(expected)
        assert model.correlation_se[0, "s02"] is None


def test_a_prior_mean_moves_the_scale(small):
    truth, responses, plain = small
    moved = ml2p.fit(responses, truth.q.frame(), {"model.prior_mean": [1, -2]})
    assert thetas(moved.score(responses)) == pytest.approx(
        thetas(plain.score(responses)) + np.array([1, -2]), abs=0.03
    )
