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
from ml2p.training.passes import elbo_pass, weighted_pass
from ml2p.training.progress import Progress, Report, silent
from ml2p.training.sampling import Sampling
from ml2p.training.share import Share
from ml2p.vae.blocks import blocks
from ml2p.vae.decoder import Decoder

ENOUGH = 30  # of each answer in the pilot
MOST_PASSES = 30  # training goes on from wherever these end
CLOSE_ENOUGH = 0.5  # standard errors of the pilot
STALE = 0.5  # a move beyond this `Parameters.change` renews the information matrix
LARGEST_FULL = 300  # parameters: so far from the optimum, a larger full matrix does not pay
# With guessing, the ELBO can send a slope to infinity on a skill of few items. If a logit's
# standard deviation passes this, the stage starts again with importance weights.
STEEPEST = 3


def first_guess(share: Share, design: Design) -> Decoder:
    """Unit discriminations, and difficulties from the proportions who reached each score."""
    q, skills = design.q.double(), design.q.shape[1]
    a = q if design.rasch else q / q.sum(1, keepdim=True).clamp(min=1).sqrt()
    mean = torch.zeros(skills).double() if design.mean is None else design.mean
    cov = 0.8 * torch.eye(skills).double() + 0.2 if design.cov is None else design.cov
    if design.pearson:
        cov = pearson(share, design.q)
    # Each score's chance of being reached. Items that are not estimated have one threshold, at 0.
    used, above = design.q.any(1, keepdim=True), share.tally.reached
    above = above.where(used, (2 - torch.arange(above.shape[1])).relu())
    reached, guessing = above[:, 1:] / above[:, :1], None
    if design.guessing:
        guessing = (reached / 2).clamp(max=0.2)
        reached = ((reached - guessing) / (1 - guessing)).where(used, 0.5)
    thresholds = -1.2 * reached.logit()
    first = thresholds.nan_to_num(neginf=torch.inf).amin(1)
    steps = thresholds - first[:, None] if design.graded else None
    return Decoder(a, a @ mean + first, mean, cov, guessing, steps)


def pearson(share: Share, q: Tensor) -> Tensor:
    """The correlations of the skills' sum scores, X Q. A missing answer counts as the item's mean.

    This is the paper's estimate. Items that load on several skills push it up.
    """
    counts, skills = share.tally.counts, q.shape[1]
    means = counts @ torch.arange(counts.shape[1]).double() / counts.sum(1).clamp(min=1)
    summer = Decoder(q, means, torch.zeros(skills), torch.eye(skills))
    total = torch.zeros(skills + 1, skills + 1, dtype=torch.float64, device=share.device)
    for block in blocks(share.answers, summer.to(share.device, torch.float64)):
        scores = block.combine((block.scores - block.b * block.answered)[:, None])[:, 0]
        scores = torch.nn.functional.pad(scores, (1, 0), value=1)
        total += scores.T * share.weights(block.answers) @ scores
    total = share.team.sum(total).cpu()
    about_the_mean = total[1:, 1:] - total[0, 1:].outer(total[0, 1:]) / total[0, 0]
    correlation = replace(summer, cov=about_the_mean).correlation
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
    pilot = Sampling(share, min(1, larger * pilot_rate(share, parameters.size)), ENOUGH).as_share()
    start = parameters.vector(parameters.start)
    optimiser, anchor = Optimiser(parameters, start), None
    for passes in range(1, MOST_PASSES + 1):
        decoder, information = parameters.decoder(optimiser.x), None
        if effort.skewed:
            effort = effort.for_slopes(decoder)
            weighing = weighted_pass(pilot, parameters, decoder, effort)
            optimiser.precondition(weighing.information)
            gradient = weighing.gradient
        else:
            if anchor is None or parameters.change(anchor, optimiser.x - anchor) > STALE:
                anchor = optimiser.x
                information = empty_information(parameters, decoder, pilot.persons, LARGEST_FULL)
                optimiser.precondition(information)
            gradient = elbo_pass(pilot, parameters, decoder, effort, information)
        optimiser.step(gradient + parameters.prior_gradient(decoder))
        decoder = parameters.decoder(optimiser.x)
        report(Progress(f"covariance, pass {passes}", decoder.tensors))
        at_risk = design.guessing and not effort.skewed and passes > 1  # first steps overshoot
        if at_risk and decoder.spread.max() > STEEPEST**2:
            effort = replace(Effort.for_guessing(pilot, parameters.size, design.q), rate=1)
            optimiser = Optimiser(parameters, start)
        elif optimiser.distance < CLOSE_ENOUGH:
            break
    return decoder.to("cpu", torch.float64)
