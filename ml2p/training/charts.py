"""The coordinates in which the optimiser takes its straight steps."""

import math
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from ml2p.training.parameters import Parameters

Solve = Callable[[Tensor], Tensor]


class Chart:
    """The parameters themselves."""

    def __init__(self, parameters: Parameters) -> None:
        self.parameters = parameters

    def point(self, x: Tensor) -> Tensor:
        return x

    def vector(self, point: Tensor) -> Tensor:
        """The inverse of `point`. Outside the chart it holds NaN."""
        return point

    def gradient(self, point: Tensor, by_x: Tensor) -> Tensor:
        return by_x

    def solver(self, x: Tensor, by_x: Solve) -> Solve:
        return by_x


class MomentChart(Chart):
    """For the 3PL model: each item's proportion correct, and its curve's mean slopes, for b and a.

    The data fix these well and c badly. So the likelihood has a long ridge, which is curved in
    (a, b, c) and nearly straight here. E[sigmoid] is taken as sigmoid(E[z] / sqrt(1 + pi v / 8)).
    """

    def point(self, x: Tensor) -> Tensor:
        p = self.parameters
        items = p.decoder(x)
        scale, unguessed = (1 + self._spread(items.a)).sqrt(), 1 - items.shape[:, 0]
        known = ((items.a @ items.mean - items.b) / scale).sigmoid()
        slopes = items.a * (unguessed * known * (1 - known) / scale)[:, None]
        return p.vector(replace(items, a=slopes, b=1 - unguessed * (1 - known)))

    def vector(self, point: Tensor) -> Tensor:
        p = self.parameters
        moments = p.decoder(point)
        unguessed = 1 - moments.shape[:, 0]
        known = (1 - (1 - moments.b) / unguessed).where(p.free_items.any(1), 0.5)
        shrunk = moments.a / (unguessed * known * (1 - known))[:, None]
        scale = (1 - self._spread(shrunk)).rsqrt()
        a = shrunk * scale[:, None]
        return p.vector(replace(moments, a=a, b=a @ moments.mean - known.logit() * scale))

    def _spread(self, a: Tensor) -> Tensor:
        return ((a @ self.parameters.start.cov) * a).sum(1) * math.pi / 8

    def gradient(self, point: Tensor, by_x: Tensor) -> Tensor:
        return _pulled_back(self.vector, point, by_x)

    def solver(self, x: Tensor, by_x: Solve) -> Solve:
        def solve(gradient: Tensor) -> Tensor:
            step = by_x(_pulled_back(self.point, x, gradient))
            little = 1e-6 / (float(step.abs().max()) or 1)
            return (self.point(x + little * step) - self.point(x - little * step)) / (2 * little)

        return solve


@torch.enable_grad()
def _pulled_back(function: Callable[[Tensor], Tensor], at: Tensor, gradient: Tensor) -> Tensor:
    at = at.detach().requires_grad_()
    return torch.autograd.grad(function(at) @ gradient, at)[0]


def chart_for(parameters: Parameters) -> Chart:
    is_curved = parameters.start.guessing is not None and parameters.is_a.any()
    return (MomentChart if is_curved else Chart)(parameters)
