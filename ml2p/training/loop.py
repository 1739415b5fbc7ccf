"""The training loop, the same on one process and on many.

It climbs the ELBO over all persons plus a correction, importance-weighted minus ELBO, from a
sample. The correction changes slowly, so it is renewed only after a real move. When the sample is
everyone, as on small or hard data, the sum is the importance-weighted gradient itself.

With guessing, a Gaussian misses each posterior's tail, and the correction changes fast. So every
pass weights everyone. Or, on long tests of many persons, every pass weights a sample, which follows
the correction, and only what that sample misses is held from the last weighting of everyone.
"""

import torch

from ml2p.training.design import Design
from ml2p.training.effort import Effort
from ml2p.training.optimiser import Optimiser
from ml2p.training.parameters import Parameters
from ml2p.training.passes import elbo_pass, weighted_pass
from ml2p.training.progress import Convergence, Estimate, Progress, Report, State, silent
from ml2p.training.share import Share
from ml2p.vae.decoder import Decoder

TOLERANCE = 0.1  # standard errors; one more step is taken from there
NEARBY = 0.6  # standard errors: how far a correction and an information matrix hold
OLDEST = 4  # passes: after these, they are renewed even far from the optimum


def train_tied(
    share: Share,
    design: Design,
    start: Decoder,
    max_passes: int = 200,
    report: Report = silent,
    resume: State | None = None,
) -> Estimate:
    """Maximise the marginal posterior of the item parameters and the covariance."""
    parameters = Parameters(design.only(share.tally.estimable), start, share.device)
    x = resume["x"].to(share.device) if resume else parameters.vector(parameters.start)
    optimiser, curve = Optimiser(parameters, x), resume["curve"].tolist() if resume else []
    first = effort = needed = (
        Effort.for_guessing(share, parameters.size, design.q)
        if design.guessing
        else Effort.first(share, parameters.size)
    )
    follows, followed = first.skewed and first.rate < 1, torch.zeros_like(x)
    renew, age = True, 0
    while True:
        decoder = parameters.decoder(optimiser.x)
        if follows:
            weighing = weighted_pass(share, parameters, decoder, first)
            followed = weighing.correction
        if renew:
            needed = needed.for_slopes(decoder)
            if effort.rate < 1 or effort != needed:
                optimiser.forget_gradient()
            effort, age = needed, 0
            if not follows or effort != first:
                weighing = weighted_pass(share, parameters, decoder, effort)
            held = weighing.correction - followed
        if renew or follows:
            optimiser.precondition(weighing.information)
            sizes = map(optimiser.length, (weighing.correction, weighing.noise))
            needed = effort.needed(share, parameters.size, *sizes)
        if renew and effort.rate == 1:
            gradient = weighing.gradient
        else:
            gradient = elbo_pass(share, parameters, decoder, effort) + followed + held
        gradient = gradient + parameters.prior_gradient(decoder)
        if renew:
            anchor = gradient
        trusted = effort == needed and optimiser.length(gradient - anchor) < NEARBY
        optimiser.step(gradient)
        curve.append(optimiser.distance)
        status = f"training, pass {len(curve)}: {optimiser.distance:.2f} standard errors to go"
        report(
            Progress(
                status,
                lambda: {"x": optimiser.x, "curve": torch.tensor(curve, dtype=torch.float64)},
            )
        )

        age += 1
        converged = trusted and optimiser.distance < TOLERANCE
        if converged or len(curve) >= max_passes:
            break
        # The step just taken should leave about the share of the distance that the last one did.
        left = curve[-1] * min(1, 2 * curve[-1] / curve[-2]) if age > 1 else curve[-1]
        renew = age >= OLDEST or (not trusted and left < NEARBY)
        if effort.rate == 1 and follows:
            renew |= sum(curve[-age:]) > NEARBY
        elif effort.rate == 1:  # then only a last, short step on easy data is checked cheaply
            renew |= age > 1 or curve[-1] > NEARBY / 2 or not effort.is_easy
    return Estimate(
        parameters.decoder(optimiser.x).to("cpu", torch.float64),
        *weighing.standard_errors(),
        Convergence(converged, "distance", tuple(curve)),
        share.persons,
        share.tally,
    )
