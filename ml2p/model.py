"""The fitted model that users hold: names, tables and scores."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from typing import Any

import numpy as np
import polars as pl
import torch
from numpy.typing import NDArray
from torch import Tensor

from ml2p.adaptive import gains
from ml2p.config import Config, Settings, configure
from ml2p.data.q_matrix import QMatrix
from ml2p.data.reader import Reader
from ml2p.data.rows import ROLES
from ml2p.data.tables import Table, is_plain_frame
from ml2p.data.tidy import Tidy
from ml2p.data.validation import not_identified, unidentified
from ml2p.devices import choose_device
from ml2p.errors import Findings, InputError, counted, listed
from ml2p.scoring import Scorer
from ml2p.ticker import Ticker
from ml2p.training.progress import Estimate
from ml2p.vae.answers import MISSING, Answers

MOST_LOST = 0.2  # a link is not sound if a greater share of its items drifted
NEARLY_SINGULAR = 0.005  # the correlation matrix's smallest eigenvalue


@dataclass(frozen=True)
class Link:
    """How a model was put on an earlier model's scale."""

    mean: Tensor  # [K] the prior that scores keep, whoever was tested since
    cov: Tensor  # [K, K]
    earlier_b: Tensor  # [I] the earlier difficulty of each shared item, and NaN for the others
    movement: Tensor  # [I] the RMS change in each shared item's response curve
    drifted: Tensor  # [I] bool: moved significantly and materially, and left out of the link
    carried: Tensor  # [I] bool: not estimated from the new data, so it keeps its parameters

    @property
    def drifted_share(self) -> float:
        return float(self.drifted.sum() / self.movement.isfinite().sum())


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A fitted ML2P model. `ml2p.fit` and `ml2p.load` make one."""

    q: QMatrix
    estimate: Estimate
    config: Config
    link: Link | None = None

    @property
    def skills(self) -> tuple[str, ...]:
        return self.q.skills

    @property
    def converged(self) -> bool:
        return self.estimate.convergence.converged

    @cached_property
    def estimated(self) -> Tensor:
        """[I]: which items have parameters. The others do not count towards any score."""
        return self.estimate.errors.b.isfinite()

    @cached_property
    def items(self) -> pl.DataFrame:
        """A row an item: difficulty, discriminations and their standard errors."""
        decoder, errors, tally = self.estimate.decoder, self.estimate.errors, self.estimate.tally
        blank = torch.where(self.estimated, 0, torch.nan)
        numbers = {"b": decoder.b + blank, "se_b": errors.b}
        numbers |= self._shape_columns(blank)
        numbers |= {f"a_{s}": a + blank for s, a in zip(self.skills, decoder.a.T, strict=True)}
        numbers |= {f"se_a_{s}": se for s, se in zip(self.skills, errors.a.T, strict=True)}
        columns: dict[str, Any] = {
            "item": self.q.items,
            **{name: x.numpy() for name, x in numbers.items()},
        }
        columns |= {"answers": tally.counts.sum(1).long().numpy(), "status": tally.statuses}
        if self.link:
            columns["status"] = np.where(self.link.carried, "carried over", columns["status"])
            columns |= {
                "drifted": self.link.drifted.numpy(),
                "movement": self.link.movement.numpy(),
            }
        return pl.DataFrame(columns, nan_to_null=True)

    def _shape_columns(self, blank: Tensor) -> dict[str, Tensor]:
        decoder, errors = self.estimate.decoder, self.estimate.errors
        if decoder.guessing is not None:
            return {"c": decoder.guessing[:, 0] + blank, "se_c": errors.shape[:, 0]}
        columns = {}
        for k, step in enumerate(decoder.shape.T):
            own = errors.shape[:, k].nan_to_num() ** 2 + 2 * self.estimate.crossed[:, -1, k]
            # A score that nobody got has no threshold of its own.
            absent = blank.where(decoder.has_threshold[:, k], torch.nan)
            columns[f"b{k + 1}"] = decoder.b + step + absent
            columns[f"se_b{k + 1}"] = (errors.b**2 + own).sqrt() + absent
        return columns

    @property
    def correlation(self) -> pl.DataFrame:
        return self._by_skill(self.estimate.decoder.correlation)

    @property
    def correlation_se(self) -> pl.DataFrame:
        """Null where a correlation was not estimated."""
        return self._by_skill(self.estimate.errors.cov.clone().fill_diagonal_(torch.nan))

    @property
    def population(self) -> pl.DataFrame:
        """Each skill's mean and standard deviation, and whether the Q-matrix identifies it."""
        prior = self.estimate.decoder
        mean, sd = prior.mean.numpy(), prior.cov.diagonal().sqrt().numpy()
        return pl.DataFrame(
            {"skill": self.skills, "mean": mean, "sd": sd, "identified": ~self._unidentified}
        )

    @property
    def q_matrix(self) -> pl.DataFrame:
        return self.q.frame()

    @cached_property
    def _unidentified(self) -> NDArray[np.bool_]:
        return unidentified(self.q.loads[self.estimated.numpy()]) & (
            self.config.model.family != "1pl"
        )

    def _by_skill(self, matrix: Tensor) -> pl.DataFrame:
        columns = dict(zip(self.skills, matrix.numpy().T, strict=True))
        return pl.DataFrame({"skill": self.skills, **columns}, nan_to_null=True)

    @property
    def smallest_eigenvalue(self) -> float:
        return float(torch.linalg.eigvalsh(self.estimate.decoder.correlation)[0])

    @property
    def warnings(self) -> list[str]:
        """Reasons to distrust the estimates."""
        found = [] if self.converged else [str(self.estimate.convergence)]
        if weak := self.q.skills_where(self._unidentified):
            found.append(not_identified(weak))
        if self.smallest_eigenvalue < NEARLY_SINGULAR:
            found.append("the correlations are nearly singular: the data support fewer skills")
        if self.link:
            anchored = self.q.loads[self.link.earlier_b.isfinite().numpy()].any(0)
            if new := self.q.skills_where(~anchored):
                found.append(f"new skills, which start their own scale: {listed(new)}")
        if self.link and (drifted := self.q.items_where(self.link.drifted.numpy())):
            found.append(f"{counted(len(drifted), 'item')} drifted: {listed(drifted)}")
        if self.link and self.link.drifted_share > MOST_LOST:
            found.append(
                f"the link is not sound: {self.link.drifted_share:.0%} of its items drifted"
            )
        return found

    def __repr__(self) -> str:
        family = self.config.model.family.upper().replace("GRADED", "Graded")
        return (
            f"{family} model of {counted(len(self.q.items), 'item')} and "
            f"{counted(len(self.skills), 'skill')}, "
            f"from {counted(self.estimate.persons, 'person')}: {self.estimate.convergence}"
        )

    @cached_property
    def scorer(self) -> Scorer:
        """On the CPU."""
        population, link = self.estimate.decoder, self.link
        reference = replace(population, mean=link.mean, cov=link.cov) if link else population
        return Scorer(reference, population, self.estimate.network).to(torch.device("cpu"))

    @cached_property
    def _own_settings(self) -> Config:
        return configure(self.config, {"train.device": "auto"})

    def settings(self, config: Settings) -> Config:
        """The fit's settings with these on top, for use on whatever machine this is."""
        return self._own_settings if config is None else configure(self._own_settings, config)

    @property
    def _highest(self) -> int:
        return max(1, self.estimate.decoder.shape.shape[1])

    @cached_property
    def _tidy(self) -> Tidy:
        return Tidy(self.q.items, self.config.data, self._highest)

    def reader(self, config: Config, findings: Findings, skipped: Collection[str] = ()) -> Reader:
        """A reader for new responses. Columns named at the fit need not be there again."""
        inherited = [r for r in ROLES if getattr(config.data, r) == getattr(self.config.data, r)]
        return Reader(self.q.items, config, findings, inherited, skipped, self._highest)

    def _by_person(
        self, responses: Table, config: Config, table: Callable[[Answers], pl.DataFrame]
    ) -> pl.DataFrame:
        """A row for each person, in the input's order: their id, then their row of `table`."""
        if config.data == self.config.data and (part := self._tidy.part(responses)):
            return part.persons.hstack(table(part.answers.only(self.estimated)))
        findings, ticker, tables = Findings(), Ticker(), []
        reader = self.reader(config, findings, skipped=("weight", "group"))
        for persons, answers in reader.parts(responses):
            tables.append(persons.hstack(table(answers.only(self.estimated))))
            ticker(f"scored {counted(sum(map(len, tables)), 'person')}")
        findings.stop_on_errors()
        if not tables:
            raise InputError("the responses hold no persons")
        findings.log()
        return reader.as_given(pl.concat(tables))

    def score(
        self,
        responses: Table,
        config: Settings = None,
        *,
        person_fit: bool = False,
        plausible_values: int = 0,
    ) -> pl.DataFrame:
        """Each person's posterior mean and standard deviation on every skill.

        `answered` counts the answers used. Where it is 0, the score is only the prior. `person_fit`
        adds the statistic `lz`, and `plausible_values` so many draws: `pv1_<skill>` and so on.
        """
        config = self.settings(config)
        device = choose_device(config.train.device)
        scorer = self.scorer if device.type == "cpu" else self.scorer.to(device)
        kinds = ["theta", "se", *(f"pv{number + 1}" for number in range(plausible_values))]
        names = [f"{kind}_{skill}" for kind in kinds for skill in self.skills] + ["lz"] * person_fit

        def table(answers: Answers) -> pl.DataFrame:
            columns = [scorer.scores(answers)]
            if plausible_values > 0:
                columns.append(scorer.plausible_values(answers, plausible_values, config.seed))
            if person_fit:
                columns.append(scorer.person_fit(answers)[:, None])
            # Rounding hides the last bits, which depend on what else is in the batch.
            numbers = torch.cat(columns, 1).round(decimals=6).cpu().numpy()
            answered = pl.Series("answered", (answers.values != MISSING).sum(1).numpy())
            return pl.DataFrame(numbers, names, orient="row", nan_to_null=True).hstack([answered])

        return self._by_person(responses, config, table)

    def next_item(self, responses: Table = None, among: Iterable[str] | None = None) -> str | None:
        """The unanswered item that most reduces the uncertainty about one person, if any is left.

        `responses` is whatever `score` takes, or a mapping from items to answers. With none, it
        is the first item. `among` limits the choice.
        """
        allowed = self.estimated.clone()
        if among is not None:
            among = [among] if isinstance(among, str) else list(among)
            self._require_items(among)
            allowed &= torch.from_numpy(np.isin(self.q.items, among))

        def choice(answers: Answers) -> pl.DataFrame:
            gain, place = gains(self.scorer.reference, answers).where(allowed, -1).max(1)
            return pl.DataFrame({"place": place.where(gain >= 0, -1).numpy()})

        if isinstance(responses, Mapping):
            self._require_items(responses)
            responses = pl.DataFrame([dict(responses)])
        if responses is None or (is_plain_frame(responses) and 0 in responses.shape):
            responses = np.full((1, len(self.q.items)), np.nan)
        chosen = self._by_person(responses, self.settings(None), choice)["place"]
        if len(chosen) > 1:
            raise InputError("next_item takes one person's responses")
        return self.q.items[chosen[0]] if chosen[0] >= 0 else None

    def _require_items(self, names: Collection[str]) -> None:
        if strangers := set(names) - set(self.q.items):
            raise InputError(f"the model has no item {listed(sorted(map(str, strangers)))}")

    def save(self, folder: str | PathLike[str]) -> None:
        """Write the model and its tables. An earlier model there is replaced; nothing else is."""
        from ml2p.storage import save

        save(self, folder)
