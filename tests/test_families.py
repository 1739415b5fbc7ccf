"""3PL and graded items, from fitting to linking and evaluation."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch

import ml2p
from ml2p.pipeline.reproduction import difference
from support import answers_of, chances, long, quadrature, rms, sample, thetas, with_missing

families = pytest.mark.parametrize("family", ["3pl", "graded"])
GUESSING = {"model.family": "3pl"}
GRADED = {"model.family": "graded"}


@pytest.fixture(scope="module")
def known():
    """By family: the truth, 10,000 persons' responses, and their model."""
    drawn = {family: sample(10_000, 20, 2, 1, family)[:2] for family in ("3pl", "graded")}
    return {
        family: (truth, responses, ml2p.fit(responses, truth.q.frame(), {"model.family": family}))
        for family, (truth, responses) in drawn.items()
    }


def z_scores(model, expected, pattern):
    names = expected.select(pattern).columns
    error = model.items.select(names).to_numpy() - expected.select(names).to_numpy()
    z = error / model.items.select(f"se_{name}" for name in names).to_numpy()
    return z[np.isfinite(z)]


def test_guessing_is_recovered():
    truth, responses, _ = sample(100_000, 30, 2, family="3pl")
    model = ml2p.fit(responses, truth.q.frame(), GUESSING)
    assert model.converged
    assert rms(model.items["c"].to_numpy() - truth.c) < 0.04
    assert rms(z_scores(model, truth.table(), "^(a_.*|b|c)$")) < 1.3


@pytest.mark.parametrize("seed", range(5, 12))
def test_guessing_sends_no_slope_to_infinity_on_skills_of_three_items(seed):
    truth, responses, _ = sample(3000, 9, 3, seed, "3pl")
    model = ml2p.fit(responses, truth.q.frame(), GUESSING | {"train.max_passes": 30})
    assert model.converged
    assert np.abs(z_scores(model, truth.table(), "^(a_.*|b|c)$")).max() < 4


def test_a_guiding_sample_gives_the_fit_of_weighting_everyone(monkeypatch):
    truth, responses, _ = sample(30_000, 26, 2, family="3pl")
    guided = ml2p.fit(responses, truth.q.frame(), GUESSING)
    monkeypatch.setattr("ml2p.training.effort.LARGEST_GUIDE", 0)
    assert 0 < difference(guided, ml2p.fit(responses, truth.q.frame(), GUESSING)) < 0.1


def test_the_network_recovers_guessing(known):
    truth, responses, tied = known["3pl"]
    model = ml2p.fit(responses, truth.q.frame(), {"model.family": "3pl", "model.encoder": "mlp"})
    assert rms(model.items["c"].to_numpy() - truth.c) < 0.07
    assert rms(thetas(model.score(responses)) - thetas(tied.score(responses))) < 0.15


def test_intervals_cover_the_thresholds():
    z = []
    for seed in range(3):
        truth, responses, _ = sample(100_000, 40, 4, seed, "graded")
        z.extend(z_scores(ml2p.fit(responses, truth.q.frame(), GRADED), truth.table(), r"^b\d$"))
    assert 0.91 <= np.mean(np.abs(z) < 1.96) <= 0.98


@families
def test_estimates_agree_with_r_mirt(family, known):
    model = known[family][2]
    mirt = pl.read_csv(Path(__file__).with_name("mirt_families") / f"{family}.csv")
    expected = mirt.select(
        (-pl.col(r"^d\d?$")).name.map(lambda name: name.replace("d", "b")),
        pl.col("^g$").name.map(lambda _: "c"),
        a_s01="a1",
        a_s02="a2",
    )
    assert np.abs(z_scores(model, expected, "*")).max() < 0.5
    gap = model.correlation[0, "s02"] - mirt[0, "correlation"]
    assert abs(gap) < 0.5 * model.correlation_se[0, "s02"]


@families
def test_scores_and_likelihood_are_near_the_exact_ones(family, known):
    _, responses, model = known[family]
    some, d = with_missing(responses[:2000], 0.2), model.estimate.decoder
    values = answers_of(some).values
    loglik, mean, sd = quadrature(values, d.a, d.b, d.cov, 41, d.guessing, d.steps)
    scores = model.score(some, person_fit=True)
    assert rms(thetas(scores) - mean.numpy()) < 0.03
    p = chances(torch.tensor(thetas(scores)), d.a, d.b, d.guessing, d.steps).clamp(min=1e-12)
    surprise = (p.log() - (p * p.log()).sum(2, keepdim=True)) * (values >= 0)[..., None]
    lz = surprise.gather(2, values.long().relu()[..., None]).sum((1, 2))
    lz /= (p * surprise.square()).sum((1, 2)).sqrt()
    assert scores["lz"].to_numpy() == pytest.approx(lz.numpy(), abs=1e-3)
    assert rms(scores.select("^se_.*$").to_numpy() / sd.numpy() - 1) < 0.1
    assert ml2p.evaluate(model, some).metrics["loglik"] == pytest.approx(loglik.sum(), abs=3)


@families
def test_sparse_long_data_gives_the_fit_of_its_wide_form(family, monkeypatch):
    truth, responses, _ = sample(8000, 100, 2, family=family)
    responses, config = with_missing(responses, 0.9), {"model.family": family}
    gathered = ml2p.fit(long(responses), truth.q.frame(), config)
    for module in "rows", "compact":
        monkeypatch.setattr(f"ml2p.data.{module}.SPARSE", 0)
    assert difference(gathered, ml2p.fit(responses, truth.q.frame(), config)) < 0.1


@families
def test_a_sound_model_is_not_flagged_and_a_reversed_item_is(family, known, tmp_path):
    _, responses, model = known[family]
    evaluation = ml2p.evaluate(model, responses)
    assert (evaluation.metrics["flagged_items"], evaluation.metrics["srmsr"] < 0.015) == (0, True)
    assert evaluation.item_fit["infit"].to_list() == pytest.approx([1] * 20, abs=0.06)
    assert evaluation.metrics["log_loss"] < evaluation.metrics["baseline_log_loss"]
    evaluation.save(tmp_path)
    reversed_ = responses.with_columns(pl.col("i005").max() - pl.col("i005"))
    assert "mis-keyed" in ml2p.evaluate(model, reversed_).item_fit[4, "reasons"]


@families
def test_a_link_shows_growth_and_drift_and_is_saved(family, known, tmp_path):
    truth, responses, model = known[family]
    rng, harder = np.random.default_rng(0), truth.b + 1.0 * (np.arange(20) == 6)
    later = replace(truth, b=harder).respond(truth.abilities(10_000, rng) + 0.4, rng)
    config = {"model.family": family}
    linked = ml2p.fit(later.drop("i020"), truth.q.frame()[:-1], config, link_to=model)
    assert linked.population["mean"].to_list() == pytest.approx([0.4, 0.4], abs=0.1)
    assert linked.items.filter("drifted")["item"].to_list() == ["i007"]
    numbers = "^(se_)?[abc][_0-9].*$|^(se_)?[bc]$"
    assert linked.items.select(numbers).row(-1) == pytest.approx(
        model.items.select(numbers).row(-1)
    )
    linked.save(tmp_path)
    assert ml2p.load(tmp_path).items.equals(linked.items)
    assert ml2p.load(tmp_path).score(responses[:99]).equals(linked.score(responses[:99]))


@pytest.mark.parametrize("stray_first", [False, True])
def test_a_lowest_score_that_only_one_fit_saw_does_not_move_the_link(stray_first):
    truth, responses, _ = sample(4000, 18, 2, family="graded")
    likert = responses.with_columns(pl.exclude("person") + 1)
    stray = pl.concat([likert[2000:], likert[:1].with_columns(pl.exclude("person") * 0)])
    first, second = (stray, likert[:2000]) if stray_first else (likert[:2000], stray)
    config = GRADED | {"train.warm_start": True}
    model = ml2p.fit(
        second, truth.q.frame(), config, link_to=ml2p.fit(first, truth.q.frame(), GRADED)
    )
    assert model.population["mean"].abs().max() < 0.1
    assert model.warnings == []


def test_right_or_wrong_items_are_the_same_as_graded(small):
    truth, responses, model = small
    graded = ml2p.fit(responses, truth.q.frame(), GRADED)
    assert graded.items["b1"].to_list() == pytest.approx(model.items["b"].to_list(), abs=1e-3)


def test_unused_scores_are_reported_and_change_no_estimate(known):
    truth, responses, model = known["graded"]
    first, second = (truth.q.items[i] for i in np.flatnonzero(np.isinf(truth.steps[:, -1]))[:2])
    gappy = responses.with_columns(pl.col(first) + 1, pl.col(second) + (pl.col(second) > 0))
    (warning,) = ml2p.validate(gappy, truth.q.frame(), GRADED).at("warning")
    assert f"0 of {first}, 1 of {second}" in warning
    fitted = ml2p.fit(gappy, truth.q.frame(), GRADED)
    assert thetas(fitted.score(gappy)) == pytest.approx(thetas(model.score(responses)), abs=2e-3)
    for item in first, second:
        ours, usual = (
            m.items.row(by_predicate=pl.col("item") == item, named=True) for m in (fitted, model)
        )
        assert (ours["b1"], ours["b2"]) == (None, pytest.approx(usual["b1"], abs=2e-3))

    # Given later, an unused score counts as the nearest used one, or between its neighbours.
    def theta(item, scores):
        return thetas(fitted.score(pl.DataFrame({item: scores}))).sum(1)

    assert np.ptp(theta(first, [0, 1])) == 0
    assert (np.diff(theta(second, [0, 1, 2])) > 0).all()


def test_values_that_are_not_scores_are_named(known):
    truth, responses, model = known["graded"]
    coded = responses.with_columns(responses["i003"].clone().scatter([1, 2], 9))
    with pytest.raises(ml2p.InputError, match=r"i003 have scores of 9.*data\.missing=\[9\]"):
        ml2p.fit(coded, truth.q.frame(), GRADED)
    assert ml2p.validate(coded, truth.q.frame(), GRADED | {"data.missing": 9}).at("error") == []
    seven = pl.DataFrame({item: np.r_[np.arange(70) % 7 + 1, 9] for item in truth.q.items[:2]})
    assert "data.missing=[9]" in str(ml2p.validate(seven, truth.q.frame(), GRADED))
    with pytest.raises(ml2p.InputError, match="from 0 to 4 nor missing: '9' at item i003"):
        model.score(coded)
    with pytest.raises(ml2p.InputError, match=r"'1\.5' at item i001"):
        ml2p.fit(responses.with_columns(i001=1.5), truth.q.frame(), GRADED)
    with pytest.raises(ml2p.InputError, match=r"model\.family=graded"):
        ml2p.fit(responses, truth.q.frame())
    with pytest.raises(ml2p.InputError, match=r"need model\.encoder=tied"):
        ml2p.fit(responses, truth.q.frame(), GRADED | {"model.encoder": "mlp"})
