"""Choosing where to compute."""

import torch

from ml2p.errors import InputError


def choose_device(setting: str) -> torch.device:
    """The device for `train.device`: `auto`, `cpu` or `cuda`."""
    if setting == "cuda" and not torch.cuda.is_available():
        raise InputError("train.device=cuda, but PyTorch finds no GPU here")
    return torch.device("cuda" if setting != "cpu" and torch.cuda.is_available() else "cpu")
