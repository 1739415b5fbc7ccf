"""What a fit says while it runs, and at its end."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from ml2p.vae.decoder import Decoder


class Progress(NamedTuple):
    stage: str
    passes: int
    distance: float  # from the optimum, in standard errors
    decoder: Decoder  # the estimate so far: training resumes from it

    def __str__(self) -> str:
        return f"{self.stage}, pass {self.passes}: {self.distance:.2f} standard errors to go"


Report = Callable[[Progress], None]


def silent(progress: Progress) -> None:
    """Report to nobody."""


@dataclass(frozen=True)
class Convergence:
    converged: bool
    passes: int
    distance: float  # from the optimum before the last step, in standard errors

    def __str__(self) -> str:
        if self.converged:
            return f"converged in {self.passes} passes"
        return (
            f"NOT converged after {self.passes} passes, {self.distance:.2f} standard errors from "
            "the optimum. Raise train.max_passes, or use a Q-matrix with fewer, distinct skills"
        )


@dataclass(frozen=True)
class Estimate:
    decoder: Decoder
    errors: Decoder  # standard errors, NaN where not estimated; in `cov`, of the correlations
    convergence: Convergence
    persons: int
    counts: Tensor  # [I, 2] each item's wrong and right answers
