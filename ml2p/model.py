"""The fitted model that users hold: names, tables, scoring, saving and loading."""

import json
import logging
from dataclasses import asdict, dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path

import numpy as np
import polars as pl
import torch
from safetensors import SafetensorError
from safetensors.torch import load as load_tensors
from safetensors.torch import save as save_tensors

from ml2p.config import Config, Settings, configure
from ml2p.data.q_matrix import QMatrix
from ml2p.data.reader import Reader
from ml2p.data.rows import ROLES
from ml2p.data.tables import Table
from ml2p.data.validation import item_statuses, not_identified, unidentified
from ml2p.devices import choose_device
from ml2p.errors import Findings, InputError, counted
from ml2p.outputs import Folder, write_table
from ml2p.ticker import Ticker
from ml2p.training.progress import Convergence, Estimate
from ml2p.vae.answers import MISSING, Answers
from ml2p.vae.blocks import blocks
from ml2p.vae.decoder import Decoder
from ml2p.vae.tied import encode

FORMAT = 1
TABLES = ("items", "correlation", "correlation_se", "population", "q_matrix")
FOLDER = Folder("model.json", ["parameters.safetensors", *(f"{name}.csv" for name in TABLES)])
SCORE_TOLERANCE = 0.005  # posterior standard deviations
NEARLY_SINGULAR = 0.005  # the correlation matrix's smallest eigenvalue

log = logging.getLogger("ml2p")


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A fitted ML2P model. `ml2p.fit` and `ml2p.load` make one."""

    q: QMatrix
    estimate: Estimate
    config: Config

    @property
    def skills(self) -> tuple[str, ...]:
        return self.q.skills

    @property
    def converged(self) -> bool:
        return self.estimate.convergence.converged

    @cached_property
    def estimated(self) -> torch.Tensor:
        """[I]: which items have parameters. The others do not count towards any score."""
        return self.estimate.errors.b.isfinite()

    @cached_property
    def items(self) -> pl.DataFrame:
        """A row an item: difficulty, discriminations and their standard errors."""
        decoder, errors, counts = self.estimate.decoder, self.estimate.errors, self.estimate.counts
        blank = torch.where(self.estimated, 0, torch.nan)
        numbers = {"b": decoder.b + blank, "se_b": errors.b}
        numbers |= {f"a_{s}": a + blank for s, a in zip(self.skills, decoder.a.T, strict=True)}
        numbers |= {f"se_a_{s}": se for s, se in zip(self.skills, errors.a.T, strict=True)}
        columns = {"item": self.q.items, **{name: x.numpy() for name, x in numbers.items()}}
        columns |= {"answers": counts.sum(1).long().numpy(), "status": item_statuses(counts)}
        return pl.DataFrame(columns, nan_to_null=True)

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
    def _unidentified(self) -> np.ndarray:
        return unidentified(self.q.loads[self.estimated.numpy()]) & (
            self.config.model.family != "1pl"
        )

    def _by_skill(self, matrix: torch.Tensor) -> pl.DataFrame:
        columns = dict(zip(self.skills, matrix.numpy().T, strict=True))
        return pl.DataFrame({"skill": self.skills, **columns}, nan_to_null=True)

    @property
    def warnings(self) -> list[str]:
        """Reasons to distrust the estimates."""
        found = [] if self.converged else [str(self.estimate.convergence)]
        if weak := self.q.skills_where(self._unidentified):
            found.append(not_identified(weak))
        if torch.linalg.eigvalsh(self.estimate.decoder.correlation)[0] < NEARLY_SINGULAR:
            found.append("the correlations are nearly singular: the data support fewer skills")
        return found

    def __repr__(self) -> str:
        return (
            f"{self.config.model.family.upper()} model of {counted(len(self.q.items), 'item')} and "
            f"{counted(len(self.skills), 'skill')}, from {counted(self.estimate.persons, 'person')}: "
            f"{self.estimate.convergence}"
        )

    def reader(self, config: Config, findings: Findings) -> Reader:
        """A reader for new responses. Columns named at the fit need not be there again."""
        inherited = [r for r in ROLES if getattr(config.data, r) == getattr(self.config.data, r)]
        return Reader(self.q.items, config.data, findings, optional=inherited)

    def score(self, responses: Table, config: Settings = None) -> pl.DataFrame:
        """Each person's posterior mean and standard deviation on every skill.

        `answered` counts the answers used. Where it is 0, the score is only the prior.
        """
        config, findings, ticker = (
            configure(self.config, config) if config else self.config,
            Findings(),
            Ticker(),
        )
        decoder = self.estimate.decoder.to(choose_device(config.train.device), torch.float64)
        reader, tables = self.reader(config, findings), []
        for persons, answers in reader.parts(responses):
            tables.append(persons.hstack(self._scores(answers.only(self.estimated), decoder)))
            ticker(f"scored {counted(sum(map(len, tables)), 'person')}")
        findings.stop_on_errors()
        if not tables:
            raise InputError("the responses hold no persons")
        for warning in findings.at("warning"):
            log.warning(warning)
        return reader.as_given(pl.concat(tables))

    def _scores(self, answers: Answers, decoder: Decoder) -> pl.DataFrame:
        posteriors = (encode(block, SCORE_TOLERANCE) for block in blocks([answers], decoder))
        rows = [torch.cat([q.mean, q.cov.diagonal(dim1=1, dim2=2).sqrt()], 1) for q in posteriors]
        # Rounding hides the last bits, which depend on what else is in the batch.
        numbers = torch.cat(rows).round(decimals=6).cpu().numpy()
        names = [f"{kind}_{skill}" for kind in ("theta", "se") for skill in self.skills]
        answered = pl.Series("answered", (answers.values != MISSING).sum(1).numpy())
        return pl.DataFrame(numbers, names, orient="row").hstack([answered])

    def save(self, folder: str | PathLike[str]) -> None:
        """Write the model and its tables. An earlier model there is replaced; nothing else is."""
        estimate = self.estimate
        tensors = {"q": torch.from_numpy(self.q.loads), "counts": estimate.counts}
        tensors |= estimate.decoder.tensors()
        tensors |= {f"se_{name}": x for name, x in estimate.errors.tensors().items()}
        description = {
            "format": FORMAT,
            "items": self.q.items,
            "skills": self.skills,
            "persons": estimate.persons,
            "convergence": asdict(estimate.convergence),
            "warnings": self.warnings,
            "config": self.config.model_dump(mode="json"),
        }
        with FOLDER.replacing(folder) as new:
            (new / "model.json").write_text(json.dumps(description, indent=1))
            (new / "parameters.safetensors").write_bytes(
                save_tensors({k: x.contiguous().clone() for k, x in tensors.items()})
            )
            for name in TABLES:
                write_table(getattr(self, name), new / f"{name}.csv")


def load(location: str | PathLike[str]) -> Model:
    """Open a model from its folder, or from an MLflow URI such as `models:/ml2p@champion`."""
    if str(location).startswith(("models:/", "runs:/")):
        from ml2p.pipeline.registry import download

        with download(str(location)) as folder:
            return load(folder)
    folder = Path(location)
    if not (folder / "model.json").is_file():
        raise InputError(f"{folder} is not a model folder: it has no model.json")
    try:
        saved = json.loads((folder / "model.json").read_bytes())
        if saved["format"] > FORMAT:
            raise InputError(
                f"{folder} was saved by a newer ml2p (format {saved['format']}). Upgrade"
            )
        tensors = load_tensors((folder / "parameters.safetensors").read_bytes())
        decoder, errors = (
            Decoder(*(tensors[p + name] for name in ("a", "b", "mean", "cov"))) for p in ("", "se_")
        )
        estimate = Estimate(
            decoder,
            errors,
            Convergence(**saved["convergence"]),
            saved["persons"],
            tensors["counts"],
        )
        q = QMatrix(tuple(saved["items"]), tuple(saved["skills"]), tensors["q"].numpy())
        return Model(q, estimate, configure(saved["config"]))
    except (json.JSONDecodeError, KeyError, SafetensorError, FileNotFoundError) as error:
        raise InputError(f"{folder} is damaged: {error!r}") from None
