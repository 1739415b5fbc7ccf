"""Whether responses and a Q-matrix can support a fit, and where they are weak."""

from collections.abc import Iterator

import numpy as np
import torch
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


class Census:
    """What validation counts in compact answers. The censuses of different persons add up."""

    def __init__(self, items: int) -> None:
        self.tally, self.persons, self.silent = Tally.of([], items), 0, 0
        self.booklets = np.arange(items)  # see `_linked`

    def count(self, answers: Answers) -> Answers:
        """Returns the persons that a fit can use."""
        usable = answers.informative()
        self.persons += len(answers)
        self.silent += len(answers) - len(usable)
        self.tally += Tally.of([usable], len(self.booklets))
        for rows in slices(len(usable), usable.values.shape[1], CPU):
            self.booklets = _linked(self.booklets, usable[rows])
        return usable

    def merge(self, other: "Census") -> None:
        self.tally += other.tally
        self.persons += other.persons
        self.silent += other.silent
        # As if one person had answered each item together with the first of its booklet.
        pairs = torch.from_numpy(np.column_stack([np.arange(len(self.booklets)), other.booklets]))
        self.booklets = _linked(self.booklets, Answers(pairs * 0, pairs[:, 0], pairs))

    def report(self, q: QMatrix, config: Config, findings: Findings) -> None:
        if self.silent:
            why = "no answers" + " or a weight of 0" * bool(config.data.weight)
            findings.add(
                "note", f"{counted(self.silent, 'person')} with {why}: left out of the fit"
            )
        if answers := int(self.tally.counts.sum()):
            read = f"read {counted(self.persons, 'person')} and {counted(answers, 'answer')}"
            findings.add("note", read)
            _check_items(q, self.tally, findings)
            _check_scores(q, self.tally, findings)
            _check_links(q, self.booklets, self.tally.estimable.numpy(), findings)
        elif not findings.at("error"):
            also = ", from anyone without a weight of 0" * bool(config.data.weight)
            findings.add("error", f"the responses hold no answer to any item of the Q-matrix{also}")


def validated(
    responses: Table, q: QMatrix, config: Config, findings: Findings, census: Census
) -> Iterator[Answers]:
    """Stream the responses in compact form. When it ends, `findings` holds all that was noticed."""
    reader = Reader(q.items, config, findings)
    parts = reader.parts(responses, config.train.recent_shards)
    yield from filter(len, (census.count(part.answers) for part in parts))
    census.report(q, config, findings)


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


def _check_scores(q: QMatrix, tally: Tally, findings: Findings) -> None:
    used = np.pad((tally.counts > 0).numpy(), ((0, 0), (0, 10)))
    # 7, 8 and 9 are the usual codes for not reached, not given and omitted. They stand apart if
    # the two scores below are unused, or the one below is by every item.
    codes = np.zeros_like(used)
    for code in 7, 8, 9:
        apart = ~used[:, code - 2 : code].any(1) | ~used[:, code - 1].any() | codes[:, code - 1]
        codes[:, code] = used[:, code] & apart & used[:, :6].any(1) & ~used[:, 10:].any(1)
    unused = tally.unused
    if names := q.items_where(codes.any(1)):
        found = np.flatnonzero(codes.any(0)).tolist()
        findings.add(
            "error",
            f"items {listed(names)} have scores of {listed(found)}, apart from their others. If "
            f"those mean 'not answered': --set 'data.missing={found}'. If not, number the scores "
            "without gaps",
        )
        return
    if not used[:, 0].any():
        findings.add("note", "no item has a score of 0, so none has a threshold b1")
        unused[:, 0] = False
    if texts := [f"{score} of {q.items[i]}" for i, score in unused.nonzero().tolist()]:
        findings.add(
            "warning",
            f"{counted(len(texts), 'score')} that nobody got, with no threshold of their own: "
            + listed(texts),
        )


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
