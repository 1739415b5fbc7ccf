from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import ml2p
from ml2p.data.q_matrix import QMatrix
from ml2p.linking import LinkError
from ml2p.pipeline.reproduction import difference
from ml2p.simulation import Truth
from support import rms, sample, thetas, z_scores

SHIFT = np.array([0.5, 0.2, -0.3])


@pytest.fixture(scope="module")
def bank():
    truth, responses, _ = sample(10_000, 100, 3)
    return truth, responses, ml2p.fit(responses, truth.q.frame())


def cohort(truth, seed, persons=10_000):
    rng = np.random.default_rng(seed)
    return truth.respond(0.8 * truth.abilities(persons, rng) + SHIFT, rng)


@pytest.mark.parametrize("seed", range(1, 4))
def test_growth_is_recovered_and_moved_items_are_found(bank, seed):
    truth, _, reference = bank
    rng = np.random.default_rng(seed)
    moved = np.isin(range(100), rng.choice(100, 5, replace=False))
    later = replace(truth, b=truth.b + moved * rng.choice([-0.5, 0.5], 100))
    model = ml2p.fit(cohort(later, seed), truth.q.frame(), link_to=reference)
    assert model.population["mean"].to_numpy() == pytest.approx(SHIFT, abs=0.05)
    assert model.population["sd"].to_numpy() == pytest.approx(0.8, abs=0.05)

    logits = truth.abilities(20_000, rng) @ truth.a.T
    change = 1 / (1 + np.exp(later.b - logits)) - 1 / (1 + np.exp(truth.b - logits))
    material, drifted = np.sqrt((change**2).mean(0)) >= 0.07, model.items["drifted"].to_numpy()
    assert material.any()
    assert drifted[material].all()
    assert drifted[~moved].mean() <= 0.03
    assert rms(z_scores(model, later)) < 1.3


def test_the_same_answers_earn_the_same_score_after_growth(bank, tmp_path):
    truth, responses, reference = bank
    ml2p.fit(cohort(truth, 1), truth.q.frame(), link_to=reference).save(tmp_path)
    gap = thetas(ml2p.load(tmp_path).score(responses)) - thetas(reference.score(responses))
    assert np.abs(gap.mean(0)).max() < 0.02
    assert rms(gap) < 0.05


def subset(truth, rows):
    q = QMatrix(tuple(truth.q.items[i] for i in rows), truth.q.skills, truth.q.loads[rows])
    return Truth(q, truth.a[rows], truth.b[rows], truth.cov)


def test_the_scale_holds_over_twenty_retrainings_with_turnover():
    truth, probe, _ = sample(2000, 60 + 20 * 3, 3)
    models = []
    for step in range(21):
        form, rng = subset(truth, range(3 * step, 3 * step + 60)), np.random.default_rng(step)
        responses = form.respond(form.abilities(20_000, rng) + step / 40, rng)
        models.append(ml2p.fit(responses, form.q.frame(), link_to=models[-1] if models else None))
    # No item of the first form is in the last. Compare what each makes of its own items' truth.
    first, last = (
        thetas(m.score(probe.select("person", *m.items.filter(status="ok")["item"])))
        for m in (models[0], models[-1])
    )
    exact = [
        replace(
            m, estimate=replace(m.estimate, decoder=replace(m.estimate.decoder, **_true(m, truth)))
        )
        for m in (models[0], models[-1])
    ]
    true_first, true_last = (
        thetas(m.score(probe.select("person", *m.items.filter(status="ok")["item"]))) for m in exact
    )
    assert np.abs((last - true_last).mean(0) - (first - true_first).mean(0)).max() < 0.03
    assert np.abs(last.std(0) / true_last.std(0) - first.std(0) / true_first.std(0)).max() < 0.03


def _true(model, truth):
    rows = [truth.q.items.index(item) for item in model.q.items]
    like = model.estimate.decoder.a
    return {"a": like.new_tensor(truth.a[rows]), "b": like.new_tensor(truth.b[rows])}


def test_absent_items_keep_their_parameters_and_removed_ones_go(bank):
    truth, responses, reference = bank
    q = truth.q.frame().filter(~pl.col("item").is_in(["i002", "i003"]))
    model = ml2p.fit(cohort(truth, 1).drop("i001", "i002"), q, link_to=reference)
    carried = model.items.filter(status="carried over")
    assert carried.select("item", "b", "se_b", "a_s01").equals(
        reference.items[:2].select("item", "b", "se_b", "a_s01")
    )
    assert "i003" not in model.q.items  # it has new data, so it was taken out on purpose
    retired = responses.select("person", "i001", "i002")
    assert model.score(retired).equals(reference.score(retired))


def test_a_changed_q_matrix_links_on_what_is_unchanged(bank):
    truth, _, reference = bank
    q = truth.q.frame().with_columns(s01=pl.col("s01") | (pl.col("item") == "i002").cast(pl.Int8))
    model = ml2p.fit(
        cohort(truth, 2), q.select("item", "s03", "s01", "s02").reverse(), link_to=reference
    )
    assert model.items.filter(pl.col("movement").is_null())["item"].to_list() == ["i002"]
    assert model.population.sort("skill")["mean"].to_numpy() == pytest.approx(SHIFT, abs=0.05)
    with pytest.raises(LinkError, match="cannot link skills x, y, z"):
        ml2p.fit(
            cohort(truth, 2, 500), q.rename({"s01": "x", "s02": "y", "s03": "z"}), link_to=reference
        )


def test_1pl_links_by_a_shift_alone():
    truth, responses, _ = sample(8000, 30, 3, a=lambda t: t.q.loads * 1.0)
    rasch = {"model.family": "1pl"}
    model = ml2p.fit(
        cohort(truth, 1),
        truth.q.frame(),
        rasch,
        link_to=ml2p.fit(responses, truth.q.frame(), rasch),
    )
    assert np.array_equal(model.estimate.decoder.a, truth.q.loads)
    assert model.population["mean"].to_numpy() == pytest.approx(SHIFT, abs=0.05)


def test_a_warm_start_ends_at_the_same_estimates(bank):
    truth, _, reference = bank
    cold, warm = (
        ml2p.fit(cohort(truth, 1), truth.q.frame(), {"train.warm_start": on}, link_to=reference)
        for on in (False, True)
    )
    assert 0 < difference(cold, warm) < 0.1


def test_a_renamed_skill_is_not_silently_given_a_new_scale(bank):
    truth, _, reference = bank
    with pytest.raises(LinkError, match="S03: they are new, and s03 are gone"):
        ml2p.fit(cohort(truth, 1, 500), truth.q.frame().rename({"s03": "S03"}), link_to=reference)


def test_an_item_that_everyone_now_gets_wrong_has_drifted(bank):
    truth, _, reference = bank
    model = ml2p.fit(cohort(truth, 1).with_columns(i001=0), truth.q.frame(), link_to=reference)
    assert model.items.select("status", "drifted", "b").row(0) == ("all wrong", True, None)
