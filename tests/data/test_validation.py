import polars as pl
import pytest

import ml2p
from support import long, sample, with_missing


def said(responses, q, config=None):
    return "\n".join(map(str, ml2p.validate(responses, q, config)))


def test_sound_input_has_nothing_but_its_counts(small):
    truth, responses, _ = small
    assert said(responses, truth.q.frame()) == "note: read 1,000 persons and 12,000 answers"


def test_every_finding_comes_at_once(small, tmp_path):
    truth, responses, _ = small
    responses.drop("i012").with_columns(i001=9, i002=1).write_parquet(tmp_path / "a.parquet")
    pl.DataFrame({"person": ["silent"], "i003": [None]}).write_parquet(tmp_path / "b.parquet")
    (tmp_path / "c.parquet").write_text("PAR1")
    text = said(tmp_path, truth.q.frame().with_columns(unused=0))
    for finding in [
        "error: the Q-matrix: skills with no items: unused",
        "error: a.parquet: values that are neither 0, 1 nor missing: '9' at item i001 (1,000x)",
        "error: c.parquet: unreadable",
        "warning: 1 item not estimated (all correct): i002",
        "warning: 2 items not estimated (no answers): i001, i012",
        "note: 1 person with no answers",
    ]:
        assert finding in text


def test_weak_q_matrices_are_fitted_and_reported(small):
    truth, responses, _ = small
    general = truth.q.frame().with_columns(general=1)
    assert "skills not identified: general." in said(responses, general)
    model = ml2p.fit(responses, general)
    assert model.population["identified"].to_list() == [True, True, False]
    assert "skills not identified: general." in model.warnings[-1]
    thin = truth.q.frame().with_columns(thin=pl.col("item").is_in(["i001", "i002"]))
    assert "skills with under three items: thin" in said(responses, thin)


@pytest.mark.parametrize("missing", [0, 0.85])
def test_booklets_that_share_nothing_are_reported(missing):
    truth, wide, _ = sample(2000, 80, 2)
    rows = long(with_missing(wide, missing))
    item, early = pl.col("item"), pl.col("person") < "p01000"
    assert "2 booklets that share no item" in said(
        rows.filter((item <= "i040") == early), truth.q.frame()
    )
    assert "booklets" not in said(
        rows.filter(((item <= "i040") == early) | (item == "i040")), truth.q.frame()
    )


def test_training_can_be_limited_to_recent_shards(small, tmp_path):
    truth, responses, _ = small
    for number, shard in zip(
        (2, 9, 10), (responses[:100], responses[100:300], responses[300:]), strict=True
    ):
        shard.write_parquet(tmp_path / f"day-{number}.parquet")
    model = ml2p.fit(tmp_path, truth.q.frame(), {"train.recent_shards": 1})
    assert model.estimate.persons == 700
    assert model.score(tmp_path).height == 1000
