"""Quasi-random normal draws that belong to a person, not to a batch or a worker."""

import torch
from torch import Tensor

from ml2p.vae.decoder import Decoder


def normal_points(count: int, skills: int, seed: int) -> Tensor:
    """[count, skills] standard normal values from a scrambled Sobol sequence."""
    engine = torch.quasirandom.SobolEngine(skills, scramble=True, seed=seed)
    return torch.special.ndtri(engine.draw(count, dtype=torch.float64).clamp_(1e-9, 1 - 1e-9))


class Draws:
    """A pool of evenly spread sets of draws. A person's key chooses theirs."""

    def __init__(self, pairs: int, persons: int, skills: int, seed: int, device: torch.device):
        sets = min(1 << (persons // 4).bit_length(), 4096)
        points = normal_points(sets * pairs, skills, seed)
        self.pairs, self.pool = pairs, points.view(sets, pairs, skills).to(device, torch.float32)

    def __getitem__(self, keys: Tensor) -> Tensor:
        return self.pool.index_select(0, (keys >> 1) % len(self.pool))


def population_points(prior: Decoder, count: int) -> Tensor:
    """[count, K] abilities whose mean and covariance are exactly the prior's."""
    points = normal_points(count // 2, len(prior.cov), seed=0)
    whitened = points @ torch.linalg.inv(torch.linalg.cholesky(points.T @ points / len(points))).T
    return (
        prior.mean
        + torch.cat([whitened, -whitened]).to(prior.cov) @ torch.linalg.cholesky(prior.cov).T
    )
