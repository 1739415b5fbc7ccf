"""Projected L-BFGS, preconditioned by the information matrix.

Steps are judged by the slope at their two ends, never by the objective's value, whose sampling
and rounding errors exceed the gain of the last steps.
"""

import torch
from torch import Tensor

from ml2p.training.charts import Solve, chart_for
from ml2p.training.information import Information
from ml2p.training.parameters import Parameters

MEMORY = 20
LONGEST_STEP = 0.6  # in `Parameters.change`; below 1, it keeps the covariance positive definite


class Optimiser:
    """Ask and tell: evaluate the gradient at `x`, and `step` moves `x`."""

    def __init__(self, parameters: Parameters, x: Tensor) -> None:
        self.parameters, self.x, self._chart = parameters, x, chart_for(parameters)
        self._point = self._chart.point(x)  # points, steps and gradients below are in the chart
        self.distance = torch.inf  # from the last accepted point to the optimum, in standard errors
        self._accepted: tuple[Tensor, Tensor] | None = None  # a point and its gradient
        self._pairs: list[tuple[Tensor, Tensor]] = []
        self._shortened = False

    def precondition(self, information: Information) -> None:
        self._information = information
        self._solver: tuple[Tensor, Solve] | None = None

    def forget_gradient(self) -> None:
        """The objective has changed a little: do not compare the next gradient with the last."""
        self._accepted = None

    def step(self, gradient: Tensor) -> None:
        gradient = self._chart.gradient(self._point, gradient)
        if self._accepted is not None:
            start, earlier = self._accepted
            move = self._point - start
            before, after = float(earlier @ move), float(gradient @ move)
            if before > 0 and not self._shortened:
                # Powell's damping: one step may lengthen the next at most fivefold.
                fall = earlier - gradient + earlier * max(0, after / before - 0.8)
                self._pairs = [*self._pairs[1 - MEMORY :], (move, fall)]
            if before > 0 > after:  # the step crossed the ridge: go back to it
                back = before / (before - after)
                self._go_to(start + back * move)
                if back < 0.3:  # too far to interpolate
                    self._shortened = True
                    return
                gradient = earlier.lerp(gradient, back)
        self._accepted = self._point, gradient
        direction, self._shortened = self._direction(gradient), False
        while (change := self._change(direction)) > LONGEST_STEP * 1.01:
            # Too far from the optimum for past curvature to hold.
            direction, self._pairs = direction * max(LONGEST_STEP / change, 0.3), []
            self._shortened = True
        self._go_to(torch.maximum(self._point + direction, self.parameters.lower))

    def _go_to(self, point: Tensor) -> None:
        self._point, self.x = point, self._chart.vector(point)

    def _change(self, direction: Tensor) -> float:
        if not direction.isfinite().all():
            raise FloatingPointError("the gradient is not finite")
        point = self._point + direction
        bounded = torch.maximum(point, self.parameters.lower)  # which can leave the chart
        return max(map(self._change_to, [point] if bounded.equal(point) else [point, bounded]))

    def _change_to(self, point: Tensor) -> float:
        step = self._chart.vector(point) - self.x
        return self.parameters.change(self.x, step) if step.isfinite().all() else torch.inf

    def length(self, gradient: Tensor) -> float:
        """How far a gradient would move the estimate, in standard errors (root mean square)."""
        solve = self._solver_for(self.x > self.parameters.lower)
        return float(gradient @ solve(gradient) / len(gradient)) ** 0.5

    def _solver_for(self, free: Tensor) -> Solve:
        if self._solver is None or not free.equal(self._solver[0]):
            self._solver = free, self._information.solver(free)
        return self._solver[1]

    def _direction(self, gradient: Tensor) -> Tensor:
        free = (self.x > self.parameters.lower) | (gradient > 0)
        solve = self._chart.solver(self.x, self._solver_for(free))
        direction = _two_loop(
            gradient * free, [(s * free, y * free) for s, y in self._pairs], solve
        )
        # The Newton decrement by parameter. Its largest part counts too, lest one hide among many.
        parts = gradient * torch.stack([direction, solve(gradient)])
        self.distance = float(torch.maximum(parts.mean(1), parts.amax(1) / 16).max().sqrt())
        return direction


def _two_loop(gradient: Tensor, pairs: list[tuple[Tensor, Tensor]], solve: Solve) -> Tensor:
    """The L-BFGS direction from past steps s and the falls y of the gradient over them."""
    usable = [(s, y, sy) for s, y in pairs if (sy := float(s @ y)) > 0]
    alphas = []
    for s, y, sy in reversed(usable):
        alphas.append(float(s @ gradient) / sy)
        gradient = gradient.add(y, alpha=-alphas[-1])
    direction = solve(gradient)
    for (s, y, sy), alpha in zip(usable, reversed(alphas), strict=True):
        direction = direction.add(s, alpha=alpha - float(y @ direction) / sy)
    return direction
