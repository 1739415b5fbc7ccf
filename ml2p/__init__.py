"""Multidimensional item response theory, fitted as a variational autoencoder."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ml2p.advice import advise
    from ml2p.errors import InputError
    from ml2p.evaluation.summary import evaluate
    from ml2p.fitting import fit, validate
    from ml2p.model import Model
    from ml2p.simulation import simulate
    from ml2p.storage import load

__all__ = ["InputError", "Model", "advise", "evaluate", "fit", "load", "simulate", "validate"]

# Imported on first use, so that `ml2p --help` does not wait for torch.
_HOMES = {
    "InputError": "errors",
    "Model": "model",
    "advise": "advice",
    "fit": "fitting",
    "evaluate": "evaluation.summary",
    "load": "storage",
    "simulate": "simulation",
    "validate": "fitting",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ml2p' has no attribute {name!r}")
    return getattr(import_module(f"ml2p.{_HOMES[name]}"), name)
