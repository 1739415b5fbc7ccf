"""What a fit says while it runs, and at its end."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from torch import Tensor

from ml2p.errors import counted
from ml2p.training.tally import Tally
from ml2p.vae.decoder import Decoder
from ml2p.vae.mlp import Network

State = dict[str, Tensor]


class Progress(NamedTuple):
    status: str
    state: Callable[[], State]  # what training would resume from

    def __str__(self) -> str:
        return self.status


Report = Callable[[Progress], None]


def silent(progress: Progress) -> None:
    """Report to nobody."""


@dataclass(frozen=True)
class Convergence:
    converged: bool
    measure: Literal["distance", "loss"]  # standard errors from the optimum, or loss a person
    curve: tuple[float, ...]  # the measure at each pass of `tied`, or each round of `mlp`

    def __str__(self) -> str:
        tied = self.measure == "distance"
        length = counted(len(self.curve), "pass" if tied else "round")
        if self.converged:
            return f"converged in {length}"
        if not tied:
            return (
                f"NOT converged after {length}. Raise train.epochs or train.max_passes, "
                "or lower train.learning_rate"
            )
        return (
            f"NOT converged after {length}, {self.curve[-1]:.2f} standard errors from the optimum. "
            "Raise train.max_passes, or use a Q-matrix with fewer, distinct skills"
        )


class Errors(NamedTuple):
    """The three fields of an `Estimate` that say how sure it is."""

    errors: Decoder
    ab: Tensor
    crossed: Tensor


@dataclass(frozen=True)
class Estimate:
    decoder: Decoder
    errors: Decoder  # standard errors, NaN where not estimated; in `cov`, of the correlations
    ab: Tensor  # [I, K] the sampling covariance of each a with its item's b
    crossed: Tensor  # [I, K + 1, E] and that of its a and b with its `Decoder.shape`
    convergence: Convergence
    persons: int
    tally: Tally
    network: Network | None = None  # the `mlp` encoder
