"""The covariance stage: the skills' covariance and starting values, from a pilot sample."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from ml2p.errors import InputError
from ml2p.training.design import Design
from ml2p.training.effort import Effort, pilot_rate
from ml2p.training.information import empty_information
from ml2p.training.optimiser import Optimiser
from ml2p.training.parameters import Parameters
from ml2p.training.passes import elbo_pass
from ml2p.training.progress import Progress, Report, silent
from ml2p.training.share import Share
from ml2p.vae.blocks import blocks
from ml2p.vae.decoder import Decoder

MOST_PASSES = 30  # training goes on from wherever these end
CLOSE_ENOUGH = 0.5  # standard errors of the pilot
STALE = 0.5  # a move beyond this `Parameters.change` renews the information matrix
LARGEST_FULL = 300  # parameters: so far from the optimum, a larger full matrix does not pay


def first_guess(share: Share, design: Design) -> Decoder:
    """Unit discriminations, and difficulties from the proportions correct."""
    q, skills = design.q.double(), design.q.shape[1]
    a = q if design.rasch else q / q.sum(1, keepdim=True).clamp(min=1).sqrt()
    mean = torch.zeros(skills).double() if design.mean is None else design.mean
    cov = 0.8 * torch.eye(skills).double() + 0.2 if design.cov is None else design.cov
    if design.pearson:
        cov = pearson(share, design.q)
    wrong, right = (share.tally.counts + 0.5).T
    return Decoder(a, a @ mean + 1.2 * (wrong / right).log() * design.q.any(1), mean, cov)


def pearson(share: Share, q: Tensor) -> Tensor:
    """The correlations of the skills' sum scores, X Q. A missing answer counts as the item's mean.

    This is the paper's estimate. Items that load on several skills push it up.
    """
    (wrong, right), skills = share.tally.counts.T, q.shape[1]
    summer = Decoder(
        q, (right - wrong) / (right + wrong).clamp(min=1), torch.zeros(skills), torch.eye(skills)
    )
    total = torch.zeros(skills, skills, dtype=torch.float64, device=share.device)
    for block in blocks(share.answers, summer.to(share.device, torch.float64)):
        scores = ((block.sign - block.b * block.answered)[:, None] @ block.a)[:, 0]
        total += scores.T @ scores
    correlation = replace(summer, cov=share.team.sum(total).cpu()).correlation
    if torch.linalg.eigvalsh(correlation)[0] < 1e-6:
        raise InputError("the skills' sum scores are collinear. Use covariance.method=learned")
    return correlation


def estimate_covariance(
    share: Share,
    design: Design,
    report: Report = silent,
    larger: int = 1,
    improve: Callable[[Decoder], Decoder] = lambda guess: guess,
) -> Decoder:
    """Maximise the ELBO on a random sample of the persons, so many times larger than usual."""
    design = design.only(share.tally.estimable)
    parameters = Parameters(design, improve(first_guess(share, design)), share.device)
    effort = Effort.first(share, parameters.size)
    pilot = share.sample(larger * pilot_rate(share, parameters.size))
    optimiser, anchor = Optimiser(parameters, parameters.vector(parameters.start)), None
    for passes in range(1, MOST_PASSES + 1):
        decoder, information = parameters.decoder(optimiser.x), None
        if anchor is None or parameters.change(anchor, optimiser.x - anchor) > STALE:
            anchor = optimiser.x
            information = empty_information(parameters, decoder, pilot.persons, LARGEST_FULL)
            optimiser.precondition(information)
        gradient = elbo_pass(pilot, parameters, decoder, effort, information)
        optimiser.step(gradient + parameters.prior_gradient(decoder))
        decoder = parameters.decoder(optimiser.x)
        report(Progress(f"covariance, pass {passes}", decoder.tensors))
        if optimiser.distance < CLOSE_ENOUGH:
            break
    return decoder.to("cpu", torch.float64)
