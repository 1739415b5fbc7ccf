import math

import numpy as np
import polars as pl
import pytest

import ml2p
from support import answers_of, long, quadrature, rms, sample, thetas, with_missing, with_parameters


def test_statistics_agree_with_r_mirt():
    """`mirt_reference.R` says how the figures were obtained."""
    truth, responses, _ = sample(2000, 16, 2, seed=7)
    model = with_parameters(ml2p.fit(responses, truth.q.frame()), truth)
    metrics = ml2p.evaluate(model, responses).metrics
    assert [metrics["reliability_s01"], metrics["reliability_s02"]] == pytest.approx(
        [0.60415, 0.75004], abs=0.005
    )
    assert metrics["srmsr"] == pytest.approx(0.019354, abs=1e-4)
    assert metrics["loglik"] == pytest.approx(-17111.839, abs=1)
    lz = model.score(responses[:4], person_fit=True)["lz"].to_list()
    assert lz == pytest.approx([1.2354, 0.1799, 0.9776, -0.3515], abs=0.01)


def test_figures_with_missing_answers(small):
    truth, responses, model = small
    responses, fitted = with_missing(responses, 0.3), model.estimate.decoder
    evaluation = ml2p.evaluate(model, responses)
    metrics, table = evaluation.metrics, evaluation.item_fit
    loglik = float(
        quadrature(answers_of(responses).values, fitted.a, fitted.b, fitted.cov)[0].sum()
    )
    free = truth.q.loads.sum() + 12 + 1
    assert metrics["loglik"] == pytest.approx(loglik, abs=0.5)
    assert metrics["aic"] == pytest.approx(2 * free - 2 * loglik, abs=1)
    assert metrics["bic"] == pytest.approx(math.log(1000) * free - 2 * loglik, abs=1)
    assert table["p_correct"].to_list() == pytest.approx(responses.drop("person").mean().row(0))
    mdisc = np.linalg.norm(fitted.a.numpy(), axis=1)
    assert table.select("mdisc", "mdiff", "d").to_numpy() == pytest.approx(
        np.c_[mdisc, fitted.b.numpy() / mdisc, -fitted.b.numpy()]
    )


def test_sparse_and_dense_layouts_agree(monkeypatch):
    truth, responses, _ = sample(8000, 80, 2)
    responses = with_missing(responses, 0.9)
    model = ml2p.fit(responses, truth.q.frame())
    sparse = ml2p.evaluate(model, long(responses))
    monkeypatch.setattr("ml2p.data.compact.SPARSE", 0)
    dense = ml2p.evaluate(model, long(responses))
    assert sparse.metrics == pytest.approx(dense.metrics, rel=1e-3)
    assert sparse.item_fit["outfit"].to_list() == pytest.approx(
        dense.item_fit["outfit"].to_list(), rel=1e-3
    )


def test_hidden_answers_are_really_hidden():
    """A model of noise can beat the item means only by seeing the answer."""
    truth, responses, _ = sample(4000, 20, 2)
    model = ml2p.fit(responses, truth.q.frame())
    sound = ml2p.evaluate(model, responses).metrics
    assert sound["log_loss"] < sound["baseline_log_loss"] - 0.04
    assert sound["auc"] > sound["baseline_auc"] + 0.03
    assert sound["calibration_error"] < 0.015
    noise = responses.with_columns(
        pl.col(item).shuffle(seed) for seed, item in enumerate(truth.q.items)
    )
    assert (metrics := ml2p.evaluate(model, noise).metrics)["log_loss"] > metrics[
        "baseline_log_loss"
    ]
    entropy = [
        -p * math.log(p) - (1 - p) * math.log(1 - p) for p in responses.drop("person").mean().row(0)
    ]
    assert sound["baseline_log_loss"] == pytest.approx(np.mean(entropy), abs=0.01)


@pytest.mark.parametrize("persons", [2000, 200_000])
def test_planted_faults_are_found_and_sound_items_are_not_flagged(persons):
    truth, responses, _ = sample(persons, 60, 3)
    rng, guessers = np.random.default_rng(1), persons // 50
    random = {item: rng.integers(2, size=guessers, dtype=np.int8) for item in truth.q.items}
    responses = pl.concat([responses[:guessers].with_columns(**random), responses[guessers:]])
    responses = responses.with_columns(i005=1 - pl.col("i005"), i012="i009")
    model = ml2p.fit(responses, truth.q.frame())
    reasons = dict(
        ml2p.evaluate(model, responses).item_fit.filter("flagged").select("item", "reasons").rows()
    )
    assert "probably mis-keyed" in reasons.pop("i005")
    assert "locally dependent with i012" in reasons.pop("i009")
    assert "locally dependent with i009" in reasons.pop("i012")
    assert len(reasons) < 0.02 * 57
    aberrant = model.score(responses[: guessers + 1900], person_fit=True)["lz"] < -2
    assert aberrant[:guessers].mean() > 0.8
    assert aberrant[guessers:].mean() < 0.025


def test_a_near_duplicate_is_found_by_q3():
    truth, responses, _ = sample(3000, 60, 2, seed=3)
    copied = pl.when(pl.int_range(pl.len()) % 5 > 0).then("i001").otherwise("i003")
    responses = responses.with_columns(i003=copied)
    model = ml2p.fit(responses, truth.q.frame())
    ((item, other, q3, _),) = ml2p.evaluate(model, responses).dependent_pairs.rows()
    fitted = model.estimate.decoder
    modelled = 1 / (
        1 + np.exp(fitted.b.numpy() - thetas(model.score(responses)) @ fitted.a.numpy().T)
    )
    residuals = responses.drop("person").to_numpy() - modelled
    assert (item, other) == ("i001", "i003")
    assert q3 == pytest.approx(np.corrcoef(residuals.T)[0, 2], abs=0.005)


def test_an_item_that_has_changed_misfits(small):
    truth, _, model = small
    _, responses, _ = sample(5000, b=lambda t: t.b + 0.8 * (np.arange(12) == 3))
    table = ml2p.evaluate(with_parameters(model, truth), responses).item_fit
    assert table.filter("flagged")["item"].to_list() == ["i004"]
    assert "curve misfit" in table[3, "reasons"]


def test_errors_against_the_truth(tmp_path):
    ml2p.simulate(tmp_path, 1000, 12, 2)
    truth, responses, theta = sample()
    model = ml2p.fit(responses.reverse(), truth.q.frame())
    metrics = ml2p.evaluate(model, responses.reverse(), truth=tmp_path / "truth").metrics
    error, scores = (
        (model.estimate.decoder.a.numpy() - truth.a)[truth.q.loads],
        thetas(model.score(responses)),
    )
    assert (metrics["a_rmse"], metrics["a_bias"]) == pytest.approx((rms(error), error.mean()))
    assert metrics["theta_correlation"] == pytest.approx(
        np.corrcoef(scores.ravel(), theta.ravel())[0, 1]
    )


@pytest.mark.parametrize("persons", [1, 5, 1000])
def test_degenerate_responses_still_get_a_report(small, persons, tmp_path):
    _, responses, model = small
    ml2p.evaluate(model, responses[:persons].with_columns(i003=1)).save(tmp_path)
    assert ("Too few persons" in (tmp_path / "report.html").read_text()) == (persons < 100)
    assert pl.read_csv(tmp_path / "item_fit.csv")[2, "rest_correlation"] is None
