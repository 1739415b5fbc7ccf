"""Whether responses and a Q-matrix can support a fit, and where they are weak."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from ml2p.config import Config
from ml2p.data.q_matrix import QMatrix
from ml2p.data.reader import Reader
from ml2p.data.tables import Table
from ml2p.errors import Findings, counted, listed
from ml2p.training.share import CPU
from ml2p.training.tally import FEWEST_ANSWERS, Tally
from ml2p.vae.answers import MISSING, Answers
from ml2p.vae.blocks import slices


def validated(
    responses: Table, q: QMatrix, config: Config, findings: Findings
) -> Iterator[Answers]:
    """Stream the responses in compact form. When it ends, `findings` holds all that was noticed."""
    tally, groups = Tally.empty(len(q.items)), np.arange(len(q.items))
    persons = silent = 0
    for _, answers in Reader(q.items, config.data, findings).parts(
        responses, config.train.recent_shards
    ):
        answered = answers.values.amax(1) != MISSING
        persons, silent = persons + len(answers), silent + int((~answered).sum())
        answers = answers if answered.all() else answers[answered]
        tally += Tally.of(answers, len(q.items))
        for rows in slices(len(answers), answers.values.shape[1], CPU):
            groups = _linked(groups, answers[rows])
        if len(answers):
            yield answers
    if silent:
        findings.add("note", f"{counted(silent, 'person')} with no answers: left out of the fit")
    if tally.counts.any():
        findings.add(
            "note",
            f"read {counted(persons, 'person')} and {counted(int(tally.counts.sum()), 'answer')}",
        )
        _check_items(q, tally, findings)
        _check_links(q, groups, tally.estimable.numpy(), findings)
    elif not findings.at("error"):
        findings.add("error", "the responses hold no answer to any item of the Q-matrix")


def unidentified(loads: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """For each skill, whether the items without it fail to span all the other skills."""
    generic = loads * np.random.default_rng(0).uniform(1, 2, loads.shape)
    skills, whole = loads.shape[1], generic.T @ generic
    without = np.array([whole - generic[on].T @ generic[on] for on in loads.T])
    return (np.linalg.eigvalsh(without) > 1e-12 * whole.max()).sum(1) < skills - 1


def _check_items(q: QMatrix, tally: Tally, findings: Findings) -> None:
    statuses = np.array(tally.statuses)
    for status in sorted(set(statuses) - {"ok"}):
        names = q.items_where(statuses == status)
        if status == "duplicate":
            originals = tally.originals[statuses == status].tolist()
            names = [f"{name} of {q.items[i]}" for name, i in zip(names, originals, strict=True)]
        findings.add(
            "warning", f"{counted(len(names), 'item')} not estimated ({status}): {listed(names)}"
        )
    loads = q.loads[statuses == "ok"]
    if bare := q.skills_where(q.loads.any(0) & ~loads.any(0)):
        findings.add(
            "error",
            f"no item of skills {listed(bare)} can be estimated. An item needs {FEWEST_ANSWERS} "
            "answers, some right and some wrong",
        )
    if not loads.any(0).all():
        return
    if thin := q.skills_where(loads.sum(0) < 3):
        findings.add("warning", f"skills with under three items: {listed(thin)}")
    if weak := q.skills_where(unidentified(loads)):
        findings.add("warning", not_identified(weak))


def not_identified(skills: list[str]) -> str:
    return (
        f"skills not identified: {listed(skills)}. The items without such a skill do not span the "
        "other skills, so the priors settle some slopes and correlations"
    )


def _linked(groups: NDArray[np.int64], answers: Answers) -> NDArray[np.int64]:
    """Merge groups of items, each named by its lowest item, that some person answered together."""
    items = slice(None) if answers.items is None else answers.items.numpy()
    while groups.any():
        given = (answers.values != MISSING).numpy()
        own = np.broadcast_to(groups[items], given.shape)
        lowest = own.min(1, where=given, initial=len(groups), keepdims=True)
        apart = given & (own != lowest)
        if not apart.any():
            break
        parent = np.arange(len(groups))
        np.minimum.at(parent, own[apart], np.broadcast_to(lowest, given.shape)[apart])
        while (parent != parent[parent]).any():
            parent = parent[parent]
        groups = parent[groups]
    return groups


def _check_links(
    q: QMatrix, groups: NDArray[np.int64], used: NDArray[np.bool_], findings: Findings
) -> None:
    firsts = np.unique(groups[used])
    if len(firsts) > 1:
        findings.add(
            "warning",
            f"the items fall into {len(firsts):,} booklets that share no item and no person "
            f"(those of {listed(q.items[i] for i in firsts)}). They are on one scale only if "
            "booklets were handed out at random",
        )
