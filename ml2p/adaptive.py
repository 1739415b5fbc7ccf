"""Adaptive testing: what each item would tell about a person."""

import torch
from torch import Tensor

from ml2p.scoring import TOLERANCE
from ml2p.vae.answers import MISSING, Answers
from ml2p.vae.blocks import blocks
from ml2p.vae.curves import curves_at
from ml2p.vae.decoder import Decoder
from ml2p.vae.tied import encode


def gains(decoder: Decoder, answers: Answers) -> Tensor:
    """[n, I]: by how much each item would lower the sum of a person's posterior variances.

    A score with chance p moves the mean by V a p' / p, so the expected fall is w |V a|^2 with
    w = sum p'^2 / p. Items that the person has answered get -1.
    """
    found = []
    for block in blocks([answers], decoder):
        q = encode(block, TOLERANCE)
        w, along = curves_at(decoder, q.mean, q.cov).information(), q.cov @ decoder.a.T
        found.append(w * along.square().sum(1))
    return torch.cat(found).where(answers.widened(len(decoder.b)).values == MISSING, -1)
