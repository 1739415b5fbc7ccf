"""The defaults on the reference sets, judged by their own checker."""

import runpy

import pytest

import ml2p
from support import REFERENCE, needs_reference

pytestmark = needs_reference


def judged(name, folder, config=None):
    data = REFERENCE / name
    model = ml2p.fit(data / "responses", data / "q_matrix.csv", config)
    assert model.converged
    model.save(folder / "fit")
    model.score(data / "responses").write_parquet(folder / "scores.parquet")
    check = runpy.run_path(REFERENCE.parent / "tools" / "check_fit.py")["check"]
    return model, check(data, folder / "fit", folder / "scores.parquet")


@pytest.mark.parametrize(
    ("name", "limits"),
    [
        ("ml2pvae-demo", (0.098, 0.060, 0.020, 0.535)),
        ("sim4", (0.095, 0.063, 0.060, 0.667)),
        ("sim6", (0.051, 0.024, 0.026, 0.660)),
        ("sim20", (0.0245, 0.0175, 0.012, 0.593)),
    ],
)
def test_simulated_sets(name, limits, tmp_path):
    _, figures = judged(name, tmp_path)
    for figure, limit in zip(("a", "b", "corr", "theta"), limits, strict=True):
        assert figures[f"{figure}_rmse"] <= limit
    assert 0.91 <= figures["coverage"] <= 0.98
    assert 0.91 <= figures["theta_coverage"] <= 0.98


@pytest.mark.parametrize(
    ("name", "least"), [("ecpe", -42501.5), ("timss11", -62432), ("fraction", -4377)]
)
def test_real_sets(name, least, tmp_path):
    model, figures = judged(name, tmp_path)
    assert figures["loglik"] >= least
    assert figures["min_eigenvalue"] > 0.005
    assert ml2p.evaluate(model, REFERENCE / name / "responses").metrics["loglik"] == pytest.approx(
        figures["loglik"], abs=3
    )


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    ("name", "published"),
    [("sim4", {"a": 0.1326, "b": 0.0872}), ("sim6", {"a": 0.0705, "b": 0.0471, "theta": 0.6649})],
)
def test_mlp_does_as_well_as_published(name, published, seed, tmp_path):
    known = {"method": "known", "file": REFERENCE / name / "truth" / "correlation.csv"}
    _, figures = judged(name, tmp_path, {"model.encoder": "mlp", "covariance": known, "seed": seed})
    for figure, limit in published.items():
        assert figures[f"{figure}_rmse"] <= limit
