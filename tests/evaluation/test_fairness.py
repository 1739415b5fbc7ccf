from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch

import ml2p
from ml2p.evaluation import groups
from ml2p.vae.answers import Answers
from support import long, sample, with_missing

GROUPED = {"data.group": "school"}


def two_groups(seed, biased, family="2pl", persons=20_000):
    """The second group is 0.5 less able, and so many items are 0.5 harder for it."""
    truth, first, _ = sample(persons // 2 + 1, 40, 3, seed, family)
    rng = np.random.default_rng(seed)
    shift = 0.5 * rng.permutation(np.arange(40) < biased)
    theta = truth.abilities(persons // 2, rng) - 0.5
    second = replace(truth, b=truth.b + shift).respond(theta, rng, first=10**6)
    both = pl.concat(
        [first.with_columns(school=pl.lit("a")), second.with_columns(school=pl.lit("<b>"))]
    )
    return truth, both, set(truth.q.items_where(shift > 0))


@pytest.mark.parametrize(
    ("seed", "biased", "family"),
    [(0, 0, "2pl"), (1, 4, "2pl"), (2, 4, "2pl"), (3, 8, "2pl"), (4, 4, "graded"), (5, 0, "3pl")],
)
def test_bias_is_found_and_a_difference_in_ability_is_not_bias(seed, biased, family):
    truth, responses, planted = two_groups(seed, biased, family)
    model = ml2p.fit(responses, truth.q.frame(), GROUPED | {"model.family": family})
    found = ml2p.evaluate(model, responses).fairness
    flagged = found.dif.filter("flagged")
    assert planted <= set(flagged["item"])
    assert flagged.height - biased <= 0.03 * (40 - biased)
    hits = flagged.filter(pl.col("item").is_in(planted))
    assert hits["shift"].to_list() == pytest.approx([0.5] * biased, abs=0.15)
    assert hits["effect"].is_between(-0.13, -0.02).all()
    means, sd = (found.groups[name].to_numpy().reshape(2, 3) for name in ("mean", "sd"))
    assert (means[0] - means[1]) / sd[0] == pytest.approx([0.5] * 3, abs=0.07)


def test_small_and_blank_groups_are_named_and_the_report_is_written(tmp_path):
    truth, responses, _ = two_groups(0, 4, persons=3000)
    row = pl.int_range(pl.len())
    school = pl.when(row < 20).then(pl.lit("tiny")).when(row >= 50).then("school")
    schools = responses.select("person", school=school)
    responses = long(responses.drop("school")).join(schools, "person")
    evaluation = ml2p.evaluate(ml2p.fit(responses, truth.q.frame()), responses, GROUPED)
    assert "not compared: tiny" in str(evaluation.findings)
    assert "30 persons with no group" in str(evaluation.findings)
    evaluation.save(tmp_path)
    assert pl.read_csv(tmp_path / "groups.csv")["persons"].unique().sort().to_list() == [1451, 1500]
    assert pl.read_csv(tmp_path / "dif.csv").height == 40
    assert "&lt;b&gt;" in (tmp_path / "report.html").read_text()
    with pytest.raises(ml2p.InputError, match="over 50 groups"):
        ml2p.fit(responses.with_columns(school="person"), truth.q.frame(), GROUPED)


def found_in(model, *parts):
    both = pl.concat(
        (part.with_columns(school=pl.lit(n)) for n, part in enumerate(parts)),
        how="diagonal_relaxed",
    )
    evaluation = ml2p.evaluate(model, both, GROUPED)
    return evaluation.fairness.groups.filter(group="1"), evaluation


def test_groups_that_took_other_items_or_few():
    truth, first, _ = sample(4000, 36, 3)
    model, rng, names = ml2p.fit(first, truth.q.frame()), np.random.default_rng(0), truth.q.items
    abler = truth.respond(truth.abilities(2000, rng) + 1, rng, first=10**6)
    found, evaluation = found_in(model, first.drop(names[::2]), abler.drop(names[1::2]))
    assert found["mean"].to_list() == pytest.approx([1, 1, 1], abs=0.15)
    assert "36 items not tested" in str(evaluation.findings)

    one_skill = truth.q.items_where(~truth.q.loads[:, 1:].any(1))
    found, _ = found_in(model, first, abler.select("person", *one_skill))
    assert found["mean"].to_list() == [pytest.approx(1, abs=0.15), None, None]

    found, _ = found_in(model, first, with_missing(abler[:120], 0.8))
    assert ((found["mean"] - 1).abs() < 3 * found["se_mean"]).all()
    assert found["sd"].is_between(0.6, 1.4).all()
    assert found_in(model, first, abler.with_columns(pl.col(names) * 0))[0]["mean"].max() < -2

    _, evaluation = found_in(model, first, abler.with_columns(i007=0))
    assert evaluation.fairness.dif.filter("flagged")["item"].to_list() == ["i007"]


def test_a_large_groups_sample_does_not_depend_on_the_split(monkeypatch):
    monkeypatch.setattr(groups, "MOST_PERSONS", 100)
    keys = torch.arange(1000)
    answers = Answers(torch.ones(1000, 1).char(), keys, groups=(keys < 30).long())
    whole, merged = groups.GroupSamples(), groups.GroupSamples()
    whole.add(answers)
    for rows in keys.flip(0).tensor_split([5, 700]):
        (piece := groups.GroupSamples()).add(answers[rows])
        merged.merge(piece)
    kept = [
        [{int(key) for part in s.by_code[code].parts for key in part.keys} for code in (0, 1)]
        for s in (whole, merged)
    ]
    assert kept[0] == kept[1]
    assert (40 < len(kept[0][0]) <= 100, len(kept[0][1])) == (True, 30)
