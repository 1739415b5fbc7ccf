import numpy as np
import polars as pl
import pytest

import ml2p
from ml2p.data.values import quantities
from ml2p.pipeline.reproduction import difference
from ml2p.training import information
from support import REFERENCE, long, needs_reference, rms, sample, z_scores

WEIGHTED = {"data.weight": "w"}


def test_a_weight_of_2_is_a_repeated_person():
    truth, responses, theta = sample(4000, 20, 2)
    twice, q = pl.Series(theta[:, 0] > 0.5), truth.q.frame()
    repeated = pl.concat([responses, responses.filter(twice).with_columns(pl.col("person") + "b")])
    weighted = responses.with_columns(w=twice.cast(pl.Int8) + 1)
    expected, model = ml2p.fit(repeated, q), ml2p.fit(weighted, q, WEIGHTED)
    assert difference(expected, model) < 0.05
    assert difference(expected, ml2p.fit(responses, q)) > 2
    assert (model.estimate.errors.b > expected.estimate.errors.b).all()
    ours, theirs = ml2p.evaluate(model, weighted).metrics, ml2p.evaluate(model, repeated).metrics
    assert ours["loglik"] / 4000 == pytest.approx(theirs["loglik"] / repeated.height, rel=1e-4)
    for name in "srmsr", "reliability_s01":
        assert ours[name] == pytest.approx(theirs[name], rel=1e-3)


@pytest.mark.parametrize("largest", [2500, 0])
def test_sandwich_intervals_cover_under_unequal_sampling(largest, monkeypatch):
    monkeypatch.setattr(information.empty_information, "__defaults__", (largest,))
    z = []
    for seed in range(8):
        truth, responses, theta = sample(20_000, 30, 2, seed)
        chance = np.where(theta[:, 0] > 0, 0.5, 0.06)
        drawn = np.random.default_rng(seed).random(len(chance)) < chance
        weighted = responses.with_columns(w=1 / chance).filter(drawn)
        z.extend(z_scores(ml2p.fit(weighted, truth.q.frame(), WEIGHTED), truth))
    assert 0.91 <= np.mean(np.abs(z) < 1.96) <= 0.98
    assert 0.85 < rms(z) < 1.15


def test_the_weights_scale_form_and_zeros_do_not_matter(small, tmp_path):
    truth, responses, _ = small
    weights = pl.DataFrame({"person": responses["person"], "w": np.arange(1000) % 4 / 2})
    expected = ml2p.fit(
        responses.join(weights.filter(pl.col("w") > 0), "person"), truth.q.frame(), WEIGHTED
    )
    typed = long(responses).join(weights, "person").with_columns(pl.col("w") / 1000)
    typed.write_csv(tmp_path / "r.csv", separator=";", decimal_comma=True)
    model = ml2p.fit(tmp_path / "r.csv", truth.q.frame(), WEIGHTED)
    assert difference(expected, model) < 0.01
    assert model.estimate.errors.b.numpy() == pytest.approx(expected.estimate.errors.b, rel=1e-3)
    assert model.score(responses).height == 1000  # scoring needs no weights


@pytest.mark.parametrize("marks", [",.", ".,", " ,", "\N{NO-BREAK SPACE},", "'."])
def test_thousands_marks_beside_decimals_are_read(marks):
    cells = ["1,017.125", "2,000,300.5", "1,200", "950.250"]
    written = pl.Series(cell.translate(str.maketrans(",.", marks)) for cell in cells)
    assert quantities(written).to_list() == [1017.125, 2000300.5, 1200, 950.25]


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (pl.int_range(pl.len()) - 1, "not numbers of 0 or more: '-1'"),
        (pl.lit("heavy"), "not numbers of 0 or more: 'heavy'"),
        (pl.when(pl.col("person") != "p00002").then(1), "1 person with no weight in column w"),
        (pl.int_range(pl.len()), "1,000 persons with more than one weight"),
        (
            pl.when(pl.col("person") < "p005").then(pl.lit("1,017")).otherwise(pl.lit("950")),
            "thousands",
        ),
        (pl.lit(0), "a weight of 0"),
    ],
)
def test_bad_weights_are_named(weights, message, small):
    truth, responses, _ = small
    with pytest.raises(ml2p.InputError, match=message):
        ml2p.fit(long(responses).with_columns(w=weights), truth.q.frame(), WEIGHTED)


def test_a_file_of_only_a_header_holds_no_answers(small, tmp_path):
    small[1].with_columns(w=1).clear().write_csv(tmp_path / "r.csv")
    assert "no answer" in str(ml2p.validate(tmp_path / "r.csv", small[0].q.frame(), WEIGHTED))


@needs_reference
def test_timss_runs_with_its_weights_and_groups():
    folder, config = REFERENCE / "timss11", {"data.weight": "weight", "data.group": "female"}
    model = ml2p.fit(folder / "responses", folder / "q_matrix.csv", config)
    fairness = ml2p.evaluate(model, folder / "responses").fairness
    assert model.converged
    assert set(fairness.groups["group"]) == {"0", "1"}
    assert fairness.groups["mean"].abs().max() < 0.3
    assert 0 < fairness.dif["flagged"].sum() < 40
