import numpy as np
import polars as pl
import pytest

import ml2p
from ml2p.simulation import four_skill_test, paper_test


def test_the_papers_random_design():
    truth = paper_test(2000, 20, np.random.default_rng(0))
    mdisc = np.linalg.norm(truth.a, axis=1)
    assert truth.q.loads.mean() == pytest.approx(0.2, abs=0.01)
    assert truth.q.loads.any(1).all()
    assert (mdisc.min(), mdisc.max(), truth.b.min(), truth.b.max()) == pytest.approx(
        (0.25, 1.75, -3, 3), abs=0.02
    )
    assert truth.cov.min() >= 0
    assert truth.cov.diagonal() == pytest.approx(1)
    assert np.linalg.eigvalsh(truth.cov)[0] > 0


def test_the_papers_four_skill_design():
    truth = four_skill_test(27, 4, np.random.default_rng(0))
    assert np.bincount(truth.q.loads.sum(1)).tolist() == [0, 16, 6, 4, 1]
    assert len(np.unique(truth.q.loads, axis=0)) == 15
    assert truth.cov[np.tril_indices(4, -1)].tolist() == [0.25, 0.1, 0.15, 0, 0, 0]


def test_sparse_data_is_long_and_a_users_data_is_never_replaced(tmp_path):
    ml2p.simulate(tmp_path, 50, 40, 2, responses_per_person=5)
    responses = pl.read_parquet(tmp_path / "responses")
    assert (
        responses.unique(["person", "item"]).group_by("person").len()["len"].to_list() == [5] * 50
    )
    (tmp_path / "truth/simulation.json").unlink()
    with pytest.raises(ml2p.InputError, match="holds other files"):
        ml2p.simulate(tmp_path, 50)
