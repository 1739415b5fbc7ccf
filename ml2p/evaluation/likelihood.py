"""The marginal log-likelihood, with abilities integrated out by importance sampling."""

import torch
from torch import Tensor

from ml2p.vae.blocks import Block
from ml2p.vae.bounds import importance, in_parts
from ml2p.vae.draws import Draws
from ml2p.vae.tied import Posterior

TOLERANCE = 0.05  # of the encoder


def likelihood_draws(answers: float, skills: int, device: torch.device) -> Draws:
    """As many draws as so many answers can afford."""
    pairs = next((pairs for pairs in (256, 64) if pairs * answers < 3e7), 16)
    return Draws(pairs, 2**18 // pairs, skills, 0, device)


def logliks(block: Block, q: Posterior, draws: Draws) -> Tensor:
    """[n] in float64."""
    parts = in_parts(block, q, draws.pairs)
    return torch.cat(
        [importance(part, p, draws[part.answers.keys]).loglik for part, p in parts]
    ).double()
