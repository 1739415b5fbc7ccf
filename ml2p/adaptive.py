"""Adaptive testing: what each item would tell about a person."""

import numpy as np
import torch
from torch import Tensor

from ml2p.scoring import TOLERANCE
from ml2p.vae.answers import MISSING, Answers
from ml2p.vae.blocks import Dense, blocks
from ml2p.vae.curves import NOBODY, Curves
from ml2p.vae.decoder import Decoder
from ml2p.vae.tied import encode

NODES = 15


def gains(decoder: Decoder, answers: Answers) -> Tensor:
    """[n, I]: by how much each item is expected to lower the sum of a person's posterior variances.

    Under the posterior N(m, V), an item's logit is N(z, v). A score that moves it by t standard
    deviations moves m by t V a / sqrt(v). Items that the person has answered get -1.
    """
    nodes, weights = (torch.from_numpy(x) for x in np.polynomial.hermite_e.hermegauss(NODES))
    weights, bank, found = weights / weights.sum(), Dense(decoder, NOBODY), []
    for block in blocks([answers], decoder):
        q = encode(block, TOLERANCE)
        along = q.cov @ decoder.a.T
        v = (along * decoder.a.T).sum(1).clamp(min=1e-12)
        z = bank.logits(q.mean[:, None]) + nodes[:, None] * v.sqrt()[:, None]
        chances = Curves.of(bank, z).chances
        moves = sum(((weights * nodes) @ p).square() / (weights @ p) for p in chances)
        found.append(moves * along.square().sum(1) / v)
    return torch.cat(found).where(answers.widened(len(decoder.b)).values == MISSING, -1)
