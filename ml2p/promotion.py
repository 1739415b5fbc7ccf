"""The gate: whether a new model may replace the champion."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from ml2p.alignment import align
from ml2p.evaluation.likelihood import TOLERANCE, likelihood_draws, logliks
from ml2p.model import MOST_LOST, NEARLY_SINGULAR, Model
from ml2p.vae.answers import Answers
from ml2p.vae.blocks import blocks
from ml2p.vae.decoder import Decoder
from ml2p.vae.tied import encode

FEWEST_HELD_OUT = 10


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool
    figure: str

    def __str__(self) -> str:
        return f"{'pass' if self.passed else 'FAIL'}: {self.figure}"


class Comparison(NamedTuple):
    """Of a model with the champion, for some persons, on the items that both models have."""

    gains: Tensor  # [n] in log-likelihood, times any sampling weight
    squares: Tensor  # for each shared skill, the scores' summed squared movement


def own_checks(model: Model, metrics: Mapping[str, float]) -> list[Check]:
    """What any champion must meet, the first included."""
    loss, baseline = (metrics.get(name, torch.nan) for name in ("log_loss", "baseline_log_loss"))
    eigenvalue = model.smallest_eigenvalue
    return [
        Check("converged", model.converged, str(model.estimate.convergence)),
        Check(
            "correlations",
            eigenvalue >= NEARLY_SINGULAR,
            f"smallest eigenvalue {eigenvalue:.3f}, at least {NEARLY_SINGULAR}",
        ),
        Check(
            "prediction",
            loss < baseline,
            f"held-out log-loss {loss:.4f}, under the item means' {baseline:.4f}",
        ),
    ]


def checks_against(
    champion: Model,
    champion_metrics: Mapping[str, float],
    model: Model,
    metrics: Mapping[str, float],
    comparisons: Iterable[Comparison],
) -> list[Check]:
    """The checks of a linked model against the champion."""
    if model.link is None:
        raise ValueError("the model must be linked to the champion first")
    limits, share = model.config.promotion, model.link.drifted_share
    shared = int(model.link.movement.isfinite().sum())
    gains, squares = zip(compared(champion, model, ()), *comparisons, strict=True)
    gain = torch.cat(gains)
    if len(gain) < FEWEST_HELD_OUT:
        return [
            Check("comparison", False, f"{len(gain)} held-out persons, at least {FEWEST_HELD_OUT}")
        ]
    shift = float((torch.stack(squares).sum(0) / len(gain)).max().sqrt())
    z = float(gain.mean() / (gain.std() / len(gain) ** 0.5 + 1e-6))
    # Answers that were scrambled on their way here show as aberrant persons, even when they are
    # too few to move the items.
    both = champion_metrics, metrics
    before, now = (m["aberrant_share"] for m in both)
    chance = 3 * sum(m["aberrant_share"] / m["persons"] for m in both) ** 0.5
    ceiling = before + limits.max_aberrant_rise + chance
    return [
        Check(
            "link",
            share <= MOST_LOST,
            f"keeps {1 - share:.0%} of {shared} shared items, at least {1 - MOST_LOST:.0%}",
        ),
        Check(
            "drift",
            share <= limits.max_drifted,
            f"{share:.1%} of the items drifted, at most {limits.max_drifted:.1%}",
        ),
        Check(
            "likelihood",
            z >= -limits.max_likelihood_z,
            f"z = {z:+.1f} against the champion on {len(gain):,} held-out persons, "
            f"at least -{limits.max_likelihood_z:g}",
        ),
        Check(
            "scores",
            shift <= limits.max_score_shift,
            f"their scores moved by {shift:.3f} (RMS), at most {limits.max_score_shift:g}",
        ),
        Check(
            "persons", now <= ceiling, f"{now:.2%} of persons are aberrant, at most {ceiling:.2%}"
        ),
    ]


def compared(champion: Model, model: Model, held_out: Iterable[Answers]) -> Comparison:
    earlier, new = align(champion, model.q), model.scorer
    common, is_old = earlier.same & model.estimated, earlier.skills >= 0

    def as_new(decoder: Decoder) -> Decoder:
        """The champion's, laid out like the new model. Skills that it lacks stay apart."""
        cov = decoder.cov[earlier.skills][:, earlier.skills].where(
            is_old.outer(is_old), torch.eye(len(is_old))
        )
        return earlier.items.under(replace(decoder, mean=decoder.mean[earlier.skills], cov=cov))

    old = replace(
        new,
        reference=as_new(champion.scorer.reference),
        population=as_new(champion.scorer.population),
        network=None,
    )
    new = replace(new, network=None)
    draws = likelihood_draws(
        float(model.estimate.tally.counts.sum()), len(is_old), torch.device("cpu")
    )
    gains, squares = [torch.zeros(0).double()], torch.zeros(len(is_old)).double()
    for answers in (part.only(common) for part in held_out):
        new_loglik, old_loglik = (
            torch.cat(
                [
                    logliks(b, encode(b, TOLERANCE), draws)
                    for b in blocks([answers], s.population.to("cpu", torch.float32))
                ]
            )
            for s in (new, old)
        )
        gains.append(
            (new_loglik - old_loglik) * (1 if answers.weights is None else answers.weights)
        )
        squares += (new.scores(answers) - old.scores(answers))[:, : len(is_old)].square().sum(0)
    return Comparison(torch.cat(gains), squares[is_old])
