"""Training the `mlp` encoder with its decoder, by Adam.

Both start from the covariance stage's estimates: against an untrained encoder, a skill's
discriminations can collapse to zero for good. The rate falls each time the loss stops falling.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import torch
from torch import Tensor

from ml2p.errors import InputError
from ml2p.training.batches import batches, steps_an_epoch
from ml2p.training.design import Design
from ml2p.training.effort import Effort
from ml2p.training.parameters import Parameters, shape_prior
from ml2p.training.passes import weighted_pass
from ml2p.training.progress import Convergence, Estimate, Progress, Report, State, silent
from ml2p.training.sampling import Sampling
from ml2p.training.share import Share
from ml2p.vae.decoder import Decoder
from ml2p.vae.draws import Draws
from ml2p.vae.mlp import Autoencoder, Network, Shape, pattern_keys, published_sizes

ROUND = 100  # steps between looks at the loss, or an epoch if that is longer
MONITORED = 3000  # persons, whose loss is taken with the same draws each time
PLATEAU = 0.001  # a smaller gain in loss a person and skill, over a round, is none
FALL, FALLS = 0.4, 4  # the rate's factor at each plateau, and how many of them it takes
COMMON = 30  # monitored persons who share a pattern of missing answers make it a trained one


@dataclass(frozen=True)
class Recipe:
    hidden: Sequence[int] | None  # None: the paper's
    activations: Sequence[str]
    kl_weight: float
    learning_rate: float
    batch_size: int
    epochs: int | None  # a count means so many at a constant rate, as published
    max_rounds: int


def new_autoencoder(share: Share, design: Design, start: Decoder, recipe: Recipe) -> Autoencoder:
    items, skills = design.q.shape
    hidden = published_sizes(skills) if recipe.hidden is None else recipe.hidden
    activations = [*recipe.activations] * (len(hidden) if len(recipe.activations) == 1 else 1)
    wrong, right = share.tally.counts.T
    correlated = not start.cov.equal(start.cov.diagonal().diag())
    sees_missing = bool((wrong + right < share.persons)[share.tally.estimable].any())
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(share.seed)
        network = Network(Shape(items, skills, hidden, activations, correlated, sees_missing))
    network.centre.copy_((right - wrong) / (right + wrong).clamp(min=1))
    # Ability explains some of an item's variance p (1 - p); the rest is its weight in a posterior.
    w = 0.7 * right * wrong / (right + wrong).clamp(min=1) / share.persons
    network.start_from(start.to("cpu", torch.float32), w.float())
    start, q = start.to(share.device, torch.float32), design.q.to(share.device)
    return Autoencoder(network, start, q, not design.rasch, recipe.kl_weight).to(share.device)


def train_network(
    share: Share,
    design: Design,
    start: Decoder,
    recipe: Recipe,
    report: Report = silent,
    resume: State | None = None,
) -> Estimate:
    design = replace(design.only(share.tally.estimable), cov=start.cov)
    model = new_autoencoder(share, design, start, recipe)
    optimiser = torch.optim.Adam(
        [p for p in model.parameters() if p.requires_grad], betas=(0.9, 0.99), fused=True
    )
    monitor = _Monitor(share, model)
    untrained = monitor.loss()
    losses = _restore(model, optimiser, resume) if resume else []
    parallel = share.team.parallel(model)
    epoch, skills = steps_an_epoch(share, recipe.batch_size), len(start.cov)
    length = epoch if recipe.epochs else max(ROUND, epoch)
    stream = batches(share, recipe.batch_size, len(losses) * length)
    while len(losses) < (recipe.epochs or recipe.max_rounds):
        plateaus = 0 if recipe.epochs else _plateaus(losses, skills)
        if plateaus > FALLS:
            break
        optimiser.param_groups[0]["lr"] = recipe.learning_rate * FALL**plateaus
        generator = torch.Generator().manual_seed(share.seed + len(losses))
        for sign in islice(stream, length):
            noise = torch.randn(len(sign), 1, skills, generator=generator).to(share.device)
            optimiser.zero_grad()
            (parallel(sign, noise) * (share.team.size / recipe.batch_size)).backward()
            if model.guessing is not None and model.guessing.grad is not None:
                model.guessing.grad -= shape_prior(model.decoder())[0].detach() / share.persons
            optimiser.step()
            model.keep_in_bounds()
        losses.append(monitor.loss())
        report(
            Progress(
                f"training, round {len(losses)}: loss {losses[-1]:.3f}",
                partial(_state, model, optimiser, losses),
            )
        )

    model.requires_grad_(False)
    decoder = replace(model.decoder().to("cpu", torch.float64), mean=start.mean, cov=start.cov)
    parameters = Parameters(design, decoder, share.device)
    weighing = weighted_pass(
        share, parameters, parameters.start, Effort.for_errors(share, parameters.size)
    )
    converged = _plateaus(losses, skills) > (0 if recipe.epochs else FALLS)
    converged &= losses[-1] < untrained + PLATEAU * skills  # a collapsed network is flat too
    model.network.patterns = monitor.common_patterns()
    return Estimate(
        decoder,
        *weighing.standard_errors(),
        Convergence(converged, "loss", tuple(losses)),
        share.persons,
        share.tally,
        model.network.cpu(),
    )


def _plateaus(losses: list[float], skills: int) -> int:
    """How many rounds did not clearly beat all before them."""
    return sum(losses[i] > min(losses[:i]) - PLATEAU * skills for i in range(1, len(losses)))


class _Monitor:
    """A fixed sample of persons with fixed draws, so that changes in its loss are real."""

    def __init__(self, share: Share, model: Autoencoder) -> None:
        self.model, self.sample = (
            model,
            Sampling(share, min(1, MONITORED / share.persons), 0).as_share(),
        )
        draws = Draws(2, MONITORED, len(model.prior.cov), share.seed, share.device)
        parts = [
            p.widened(share.items).only(share.tally.estimable).to(share.device)
            for p in self.sample.answers
        ]
        self.parts = [
            (p.signs().float(), torch.cat([draws[p.keys], -draws[p.keys]], 1)) for p in parts
        ]

    @torch.no_grad()
    def loss(self) -> float:
        total = sum((self.model(*part) for part in self.parts), self.model.b.new_zeros(1))
        loss = float(self.sample.team.sum(total)) / self.sample.persons
        if not math.isfinite(loss):
            raise InputError("the network's loss is not finite. Lower train.learning_rate")
        return loss

    def common_patterns(self) -> Tensor:
        keys = [
            torch.zeros(0, dtype=torch.long),
            *(pattern_keys(sign).cpu() for sign, _ in self.parts),
        ]
        patterns, counts = self.sample.team.gather(torch.cat(keys)).unique(return_counts=True)
        return patterns[counts >= min(COMMON, self.sample.persons / 2)]


def _state(model: Autoencoder, optimiser: torch.optim.Adam, losses: list[float]) -> State:
    moments = optimiser.state_dict()["state"]
    return {
        "losses": torch.tensor(losses, dtype=torch.float64),
        **{f"model/{name}": x for name, x in model.state_dict().items()},
        **{f"adam/{i}/{name}": x for i, entry in moments.items() for name, x in entry.items()},
    }


def _restore(model: Autoencoder, optimiser: torch.optim.Adam, state: State) -> list[float]:
    weights, moments = {}, optimiser.state_dict()
    for key, x in state.items():
        match key.split("/"):
            case ["model", name]:
                weights[name] = x
            case ["adam", index, name]:
                moments["state"].setdefault(int(index), {})[name] = x
    model.load_state_dict(weights)
    optimiser.load_state_dict(moments)
    return state["losses"].tolist()
