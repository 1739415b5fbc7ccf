from types import SimpleNamespace

import pytest
import torch

from ml2p.training.design import Design
from ml2p.training.optimiser import Optimiser
from ml2p.training.parameters import Parameters
from ml2p.vae.decoder import Decoder

IDENTITY = SimpleNamespace(solver=lambda free: lambda gradient: gradient * free)


@pytest.mark.parametrize("push", [0.5, 1, 2])
def test_a_3pl_step_stays_finite_when_another_slope_stops_at_zero(push):
    """One item, whose slope moves from one skill to another that is nearly the same."""
    values = [[3, 0.05]], [0], [0, 0], [[1, 0.95], [0.95, 1]], [[0.2]]
    start = Decoder(*(torch.tensor(x).double() for x in values))
    design = Design(torch.ones(1, 2, dtype=torch.bool), guessing=True)
    parameters = Parameters(design, start, torch.device("cpu"))
    optimiser = Optimiser(parameters, parameters.vector(start))
    optimiser.precondition(IDENTITY)
    optimiser.step(torch.tensor([push, -push, 0, 0, 0]).double())
    first, second = parameters.decoder(optimiser.x).a[0]
    assert second == 0
    assert 3 < first < 6.1  # no step changes a slope by more than 0.6 (2 + a)
