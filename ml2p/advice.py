"""Advice on the Q-matrix, from score tests on its zeros and intervals on its ones."""

from dataclasses import dataclass, replace
from os import PathLike

import numpy as np
import polars as pl
import torch
from numpy.typing import NDArray
from torch import Tensor

from ml2p.config import Settings
from ml2p.data.tables import Table
from ml2p.errors import Findings, InputError
from ml2p.model import Model
from ml2p.outputs import Folder, write_table
from ml2p.storage import load
from ml2p.vae.blocks import Block, blocks
from ml2p.vae.bounds import in_parts, weighted
from ml2p.vae.draws import Draws
from ml2p.vae.threads import each
from ml2p.vae.tied import encode

FOLDER = Folder("advice.csv", ["candidate.csv"])
MATERIAL = 0.2  # a smaller discrimination is not worth an entry
FALSE_ALARM = 0.05  # the chance that any true zero is significant
MOST_CELLS = 100_000_000  # items times the square of their parameters
PAIRS, TOLERANCE = 8, 0.1


@dataclass(frozen=True, eq=False)
class Advice:
    entries: pl.DataFrame  # item, skill, change (add or drop), a, se_a, z; the surest first
    candidate: pl.DataFrame  # the Q-matrix with those changes

    def save(self, folder: str | PathLike[str]) -> None:
        """Write `advice.csv` and `candidate.csv`."""
        with FOLDER.replacing(folder) as new:
            write_table(self.entries, new / "advice.csv")
            write_table(self.candidate, new / "candidate.csv")


def advise(model: Model | str | PathLike[str], responses: Table, config: Settings = None) -> Advice:
    """Entries of the model's Q-matrix to add or drop. The Q-matrix itself is left as it is."""
    model = model if isinstance(model, Model) else load(model)
    decoder, errors, q = model.estimate.decoder, model.estimate.errors, model.q
    if model.config.model.family == "1pl":
        raise InputError("advice needs free discriminations. Fit with model.family=2pl")
    if len(q.items) * decoder.items.shape[1] ** 2 > MOST_CELLS:
        raise InputError(f"advice is limited to {MOST_CELLS:,} for items times skills squared")
    loads = torch.tensor(q.loads)
    implied, se = _score_tests(model, *_gradients(model, responses, config))
    a, se = decoder.a.where(loads, implied), errors.a.where(loads, se)

    # One missing skill makes those correlated with it look missing too: add only the likeliest.
    z = (a / se).nan_to_num()
    critical = -torch.special.ndtri(FALSE_ALARM / (~loads).sum().clamp(min=1).double())
    likeliest = z == z.where(~loads, -torch.inf).amax(1, keepdim=True)
    add = ~loads & likeliest & (z > critical) & (a >= MATERIAL)
    # A one goes if its interval is all below the material, or holds zero and nothing large.
    reach = a + 1.96 * se
    drop = loads & ((reach < MATERIAL) | ((z < 1.96) & (reach < 2 * MATERIAL)))
    item, skill = (add | drop).nonzero().T
    # Both kinds are ranked by how many standard errors part them from the other answer.
    sureness = z.where(add, (2 * MATERIAL - a) / se)[item, skill]
    order = sureness.argsort(descending=True, stable=True)
    candidate, rows = q.loads | add.numpy(), []
    for i, k in zip(item[order].tolist(), skill[order].tolist(), strict=True):
        if add[i, k] or _dropped(candidate, i, k):
            figures = float(a[i, k]), float(se[i, k]), float(z[i, k])
            rows.append((q.items[i], q.skills[k], "add" if add[i, k] else "drop", *figures))
    schema = dict.fromkeys(["item", "skill", "change"], pl.String)
    entries = pl.DataFrame(
        rows, schema | dict.fromkeys(["a", "se_a", "z"], pl.Float64), orient="row"
    )
    return Advice(entries, replace(q, loads=candidate).frame())


def _dropped(loads: NDArray[np.bool_], item: int, skill: int) -> bool:
    """Unless that would leave the item without a skill, or the skill with under three items."""
    if can_go := bool(loads[item].sum() > 1 and loads[:, skill].sum() > 3):
        loads[item, skill] = False
    return can_go


def _gradients(model: Model, responses: Table, config: Settings) -> list[Tensor]:
    """For all of each item's parameters, zeros included: the gradient [I, C], the information
    [I, C, C], and the gradient's covariance, which differs from that under sampling weights."""
    config, findings = model.settings(config), Findings()
    decoder = model.estimate.decoder.to("cpu", torch.float32)
    draws = Draws(PAIRS, model.estimate.persons, len(model.skills), config.seed, decoder.a.device)

    def sums(block: Block) -> list[Tensor]:
        parts = in_parts(block, encode(block, TOLERANCE), PAIRS)
        terms = ((part, weighted(part, q, draws[part.answers.keys]).items) for part, q in parts)
        g = torch.cat([part.person_gradients(items) for part, items in terms])
        if block.answers.weights is None:
            return [block.by_item(g), outer := block.outer_by_item(g), outer]
        w = block.answers.weights.float()[:, None, None]
        return [block.by_item(g * w), block.outer_by_item(g * w.sqrt()), block.outer_by_item(g * w)]

    parts = model.reader(config, findings, skipped=["group"]).parts(responses)
    answers = (part.answers.only(model.estimated).informative() for part in parts)
    totals: list[Tensor] = []
    for more in each(sums, blocks(answers, decoder)):
        totals = [x.double() + (totals[n] if totals else 0) for n, x in enumerate(more)]
    findings.stop_on_errors()
    findings.log()
    if not totals:
        raise InputError("the responses hold no answer to any item of the model")
    return totals


def _score_tests(
    model: Model, gradient: Tensor, information: Tensor, spread: Tensor
) -> tuple[Tensor, Tensor]:
    """[I, K]: what each a would become if freed, with the item's own parameters adjusting to it,
    and its standard error. The other items are held, which makes the tests cautious."""
    free, skills = model.estimate.errors.items.isfinite(), len(model.skills)
    own = information * (free[:, None] & free[..., None])
    absorbed = information[:, :skills] @ torch.linalg.pinv(own, hermitian=True)
    contrast = torch.eye(skills, free.shape[1]) - absorbed  # [I, K, C]
    curvature, variance = (((contrast @ x) * contrast).sum(2) for x in (information, spread))
    return (contrast @ gradient[..., None])[..., 0] / curvature, variance.sqrt() / curvature
