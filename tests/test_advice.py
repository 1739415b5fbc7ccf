import numpy as np
import polars as pl
import pytest

import ml2p
from support import REFERENCE, command, needs_reference, sample


def flipped(q, share, rng):
    """The Q-matrix with that share of its entries wrong, and those entries."""
    loads = q.drop("item").to_numpy() == 1
    while True:
        wrong = rng.permutation(np.arange(loads.size) < share * loads.size).reshape(loads.shape)
        if (loads ^ wrong).any(1).all():
            break
    changed = pl.DataFrame((loads ^ wrong).astype(int), q.columns[1:], orient="row")
    entries = {(q[int(i), "item"], q.columns[k + 1]) for i, k in np.argwhere(wrong)}
    return changed.insert_column(0, q["item"]), entries


@needs_reference
def test_most_wrong_entries_of_sim6_lead_the_advice():
    """Every flipped entry counts, material or not. The top is as long as their number."""
    responses, q = REFERENCE / "sim6/responses", pl.read_csv(REFERENCE / "sim6/q_matrix.csv")
    found = []
    for seed in range(10, 15):
        wrong_q, wrong = flipped(q, 0.05, np.random.default_rng(seed))
        entries = ml2p.advise(ml2p.fit(responses, wrong_q), responses).entries
        found.append(len(wrong & set(entries.select("item", "skill").head(15).rows())) / 15)
    assert np.mean(found) >= 0.8


@pytest.mark.parametrize("family", ["2pl", "graded"])
def test_the_candidate_mends_a_q_matrix_and_predicts_better(family):
    truth, responses, _ = sample(12_000, 36, 4, family=family)
    config, training, held_out = {"model.family": family}, responses[:10_000], responses[10_000:]
    assert ml2p.advise(ml2p.fit(training, truth.q.frame(), config), training).entries.is_empty()
    wrong_q, wrong = flipped(truth.q.frame(), 0.05, np.random.default_rng(1))
    model = ml2p.fit(training, wrong_q, config)
    advice = ml2p.advise(model, training)
    assert set(advice.entries.select("item", "skill").rows()) <= wrong
    assert model.q_matrix.equals(wrong_q)
    mended = ml2p.fit(training, advice.candidate, config)
    before, after = (ml2p.evaluate(m, held_out).metrics["loglik"] for m in (model, mended))
    assert after > before
    # A wrong skill that stood in for a missing one shows only once that has been added.
    assert ml2p.advise(mended, training).candidate.equals(truth.q.frame())


def test_the_command_never_writes_over_a_q_matrix(small, tmp_path):
    truth, responses, model = small
    model.save(tmp_path / "model")
    responses.write_parquet(tmp_path / "r.parquet")
    refused = command(tmp_path, "advise", "model", "r.parquet", "--out", "model", check=False)
    assert "holds other files" in refused.stderr
    command(tmp_path, "advise", "model", "r.parquet", "--out", "advice")
    assert pl.read_csv(tmp_path / "advice/candidate.csv").equals(truth.q.frame())
