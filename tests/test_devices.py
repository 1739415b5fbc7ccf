"""With a GPU, every tensor must be where its operation needs it. These tests need none."""

import numpy as np
import polars as pl
import pytest
import torch

import ml2p
from placement import Placement
from support import long, sample, thetas, with_missing


@pytest.mark.parametrize(
    "mistake",
    [
        lambda gpu, cpu: gpu.exp()[:2] + cpu[:2],
        lambda gpu, cpu: cpu[gpu > 0],
        lambda gpu, cpu: torch.cat([gpu.new_zeros(1), gpu.cpu()]),
        lambda gpu, cpu: cpu.to(gpu).numpy(),
    ],
)
def test_the_rules_catch_what_cuda_would(mistake):
    with Placement(), pytest.raises((RuntimeError, TypeError), match=r"GPU|both devices"):
        mistake(torch.ones(3, device="cuda"), torch.ones(3))


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(
    "settings",
    [
        {"data.weight": "w", "data.group": "g"},
        {"model.family": "1pl"},
        {"model.family": "3pl", "covariance.method": "independent"},
        {"model.family": "graded", "covariance.method": "pearson"},
        {"model.encoder": "mlp", "train.epochs": 1},
        {"model.encoder": "mlp", "model.family": "3pl", "train.max_passes": 1},
    ],
    ids=lambda settings: "-".join(map(str, settings.values())),
)
def test_tensors_are_on_the_right_device(settings, sparse, monkeypatch, tmp_path):
    items = 120 if sparse else 12  # of 120, most persons answer few enough to be gathered
    truth, wide, _ = sample(600, items, 2, family=settings.get("model.family", "2pl"))
    who = wide.select("person", w=np.linspace(1, 2, 600), g=pl.int_range(600) % 2)
    responses = long(with_missing(wide, 0.9)) if sparse else wide
    if "data.weight" in settings:
        responses = responses.join(who, on="person", maintain_order="left")
    on_cpu = ml2p.fit(responses, truth.q.frame(), settings)

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    with Placement() as placement:
        model = ml2p.fit(responses, truth.q.frame(), settings, link_to=on_cpu)
        model.save(tmp_path / "model")
        scores = model.score(responses, person_fit=True, plausible_values=1)
        ml2p.evaluate(model, responses).save(tmp_path / "report")
    assert placement.operations > 1000
    monkeypatch.undo()
    assert thetas(scores) == pytest.approx(thetas(on_cpu.score(responses)), abs=0.15)
