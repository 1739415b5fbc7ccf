import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import ml2p
from ml2p import InputError
from support import answers_of, long, quadrature, rms, sample, thetas, with_missing


def test_scores_are_posterior_means_and_deviations(small):
    _, responses, model = small
    responses, fitted = with_missing(responses, 0.4), model.estimate.decoder
    _, mean, sd = quadrature(answers_of(responses).values, fitted.a, fitted.b, fitted.cov)
    scores = model.score(responses)
    assert thetas(scores) == pytest.approx(mean.numpy(), abs=0.02)
    assert scores.select("^se_.*$").to_numpy() == pytest.approx(sd.numpy(), rel=0.04)


def test_a_score_depends_on_the_answers_alone():
    truth, responses, _ = sample(1500, 120, 3)
    model, responses = ml2p.fit(responses, truth.q.frame()), with_missing(responses[:200], 0.88)
    together = model.score(responses)
    assert together["person"].equals(responses["person"])
    for row in range(0, 200, 23):
        alone = model.score(responses[row].with_columns(person=pl.lit("another")))
        assert alone.drop("person").equals(together[row].drop("person"))
    assert model.score(long(responses)).sort("person").equals(together)


def test_a_person_with_no_answers_keeps_a_marked_row(small):
    scores = small[2].score(pl.DataFrame({"person": ["a", "b"], "i001": [None, 1]}))
    assert scores.row(0) == ("a", 0, 0, 1, 1, 0)
    assert scores["answered"][1] == 1


def test_plausible_values_restore_the_spread_that_scores_lose(small):
    _, responses, model = small
    scores = model.score(responses, plausible_values=2)
    assert scores["theta_s01"].std() < 0.85
    assert scores["pv1_s01"].std() == pytest.approx(1, abs=0.06)
    first, second = (
        (scores[f"pv{n}_s01"] - scores["theta_s01"]) / scores["se_s01"] for n in (1, 2)
    )
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.1
    assert scores[7].equals(model.score(responses[7], plausible_values=2))


def test_items_that_cannot_be_estimated_are_marked_and_disturb_nothing(small):
    truth, responses, plain = small
    rare = pl.when(pl.int_range(pl.len()) < 4).then("i001")
    odd = responses.with_columns(easy=1, hard=0, rare=rare, twin="i002")
    added = pl.DataFrame({"item": ["easy", "hard", "rare", "twin", "absent"], "s01": 1, "s02": 0})
    model = ml2p.fit(odd, pl.concat([truth.q.frame(), added], how="vertical_relaxed"))
    assert model.items["status"][12:].to_list() == [
        "all correct",
        "all wrong",
        "too few answers",
        "duplicate",
        "no answers",
    ]
    assert model.items["b"][12:].is_null().all()
    assert rms((model.items["b"][:12] - plain.items["b"]) / plain.items["se_b"]) < 0.05
    assert model.score(odd)["answered"].max() == 12


def test_names_stay_text_in_exports_and_survive_saving(small, tmp_path):
    truth, responses, _ = small
    item, skill = '=HYPERLINK("x")', "@lgebra, é"
    q = truth.q.frame().with_columns(pl.col("item").replace("i001", item)).rename({"s01": skill})
    responses = responses.rename({"i001": item})
    model = ml2p.fit(responses, q)
    model.save(tmp_path / "model")
    loaded = ml2p.load(tmp_path / "model")
    assert loaded.items.equals(model.items)
    assert loaded.score(responses).equals(model.score(responses))
    assert (loaded.items[0, "item"], loaded.skills[0]) == (item, skill)
    assert pl.read_csv(tmp_path / "model/items.csv")[0, "item"] == f"'{item}"
    correlation = pl.read_csv(tmp_path / "model/correlation.csv")
    assert correlation.columns[1] == correlation[0, "skill"] == f"'{skill}"
    known = {"covariance.method": "known", "covariance.file": tmp_path / "model/correlation.csv"}
    assert ml2p.fit(responses, tmp_path / "model/q_matrix.csv", known).q.items == model.q.items


def test_a_folder_is_replaced_only_if_it_holds_an_earlier_model(small, tmp_path, monkeypatch):
    model, folder = small[2], tmp_path / "model"
    model.save(folder)
    model.save(folder)
    with monkeypatch.context() as patch:
        patch.setattr(pl.DataFrame, "write_csv", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            model.save(folder)
    assert ml2p.load(folder).items.equals(model.items)
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
    (folder / "thesis.tex").write_text("mine")
    with pytest.raises(InputError, match=r"holds other files, such as thesis\.tex"):
        model.save(folder)
    assert (folder / "thesis.tex").read_text() == "mine"


def test_damaged_and_newer_models_are_refused(small, tmp_path):
    small[2].save(tmp_path)
    (tmp_path / "parameters.safetensors").write_bytes(b"\0" * 20)
    with pytest.raises(InputError, match="damaged"):
        ml2p.load(tmp_path)
    (tmp_path / "model.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(InputError, match="newer ml2p"):
        ml2p.load(tmp_path)


def test_a_model_saved_in_format_1_still_gives_its_scores():
    """A linked `mlp` model. Never save this folder again: add one for each new format."""
    model = ml2p.load(Path(__file__).parent / "saved" / "format-1")
    scores = model.score(np.array([[1, 0, 1, 1, 0, 1], [1, np.nan, 0, 0, 0, 0]]))
    assert thetas(scores).ravel() == pytest.approx(
        [1.289509, 0.925667, 0.184288, -0.571465], abs=1e-3
    )


def test_a_model_saved_in_format_2_still_gives_its_scores():
    """A linked graded model. Never save this folder again."""
    model = ml2p.load(Path(__file__).parent / "saved" / "format-2")
    scores = model.score(np.array([[1, 0, 1, 1, 0, 1], [2, np.nan, 0, 0, 0, 0]]))
    expected = [-0.411547, -0.166442, -1.106346, -1.181786]
    assert thetas(scores).ravel() == pytest.approx(expected, abs=1e-3)
    assert model.items["se_b2"].to_list()[:3] == pytest.approx([0.157835, 0.148701, None], abs=1e-5)
