"""From sums over persons to an evaluation: the statistics, and the flags that follow."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import polars as pl
import torch
from torch import Tensor

from ml2p.config import Settings
from ml2p.data.tables import Table
from ml2p.devices import choose_device
from ml2p.errors import Findings, InputError
from ml2p.evaluation import recovery
from ml2p.evaluation.fairness import Fairness, compare
from ml2p.evaluation.pairs import Dependence
from ml2p.evaluation.sums import Sums
from ml2p.model import Model
from ml2p.outputs import Folder, write_table
from ml2p.storage import load
from ml2p.vae.answers import Answers

FOLDER = Folder(
    "item_fit.csv", ["metrics.json", "report.html", "dependent_pairs.csv", "groups.csv", "dif.csv"]
)
SIGNIFICANT = 3.3  # a z: one sound item in a thousand exceeds it


@dataclass(frozen=True, eq=False)
class Evaluation:
    model: Model
    metrics: dict[str, float]
    item_fit: pl.DataFrame
    dependent_pairs: pl.DataFrame
    findings: Findings
    curves: Tensor  # see `ItemFit.curves`
    calibration: Tensor  # see `Predictions.calibration`
    histogram: Tensor  # [K, bins] of scores
    fairness: Fairness | None  # with `data.group`

    def save(self, folder: str | PathLike[str]) -> None:
        """Write `report.html`, `metrics.json`, and the tables as CSV files."""
        from ml2p.evaluation.report import render

        with FOLDER.replacing(folder) as new:
            (new / "metrics.json").write_text(json.dumps(self.metrics, indent=1))
            (new / "report.html").write_text(render(self), encoding="utf-8")
            write_table(self.item_fit, new / "item_fit.csv")
            write_table(self.dependent_pairs, new / "dependent_pairs.csv")
            if self.fairness:
                write_table(self.fairness.groups, new / "groups.csv")
                write_table(self.fairness.dif, new / "dif.csv")


def evaluate(
    model: Model | str | PathLike[str],
    responses: Table,
    config: Settings = None,
    *,
    truth: str | PathLike[str] | None = None,
) -> Evaluation:
    """How well a model fits these responses. `truth` is a folder as `simulate` writes it."""
    model = model if isinstance(model, Model) else load(model)
    config, findings = model.settings(config), Findings()

    def answers() -> Iterator[Answers]:
        reader = model.reader(config, findings)
        yield from (part.answers for part in reader.parts(responses))
        findings.stop_on_errors()
        for role in "weight", "group":
            if (name := getattr(config.data, role)) and not reader.notes.columns_for(role):
                findings.add("warning", f"no column {name}: evaluated without {role}s")

    sums = Sums(model, choose_device(config.train.device))
    sums.add(answers(), fitted=True, predict=True)
    evaluation = assess(model, sums, findings)
    if truth:
        for name, pairs in recovery.paired(
            model, model.score(responses, config), Path(truth)
        ).items():
            figures = {f"{name}_{kind}": x for kind, x in recovery.errors(pairs).items()}
            evaluation.metrics.update(_finite(figures))
    return evaluation


def assess(model: Model, sums: Sums, findings: Findings) -> Evaluation:
    estimate, persons, items, hidden = model.estimate, sums.persons, sums.items, sums.hidden
    (count, weight, loglik), (held, held_weight, held_loglik) = sums.likelihood.tolist()
    if not count:
        raise InputError("the responses hold no answer to any item of the model")
    loglik, (everyone, aberrant) = loglik * count / weight, persons.counts.tolist()
    srmsr, by_chance, dependent = sums.pairs.results()
    copies = enumerate(estimate.tally.originals.tolist())
    dependent[:0] = [
        Dependence(first, i, 1.0, int(estimate.tally.counts[i].sum()))
        for i, first in copies
        if first != i
    ]
    item_fit = _item_table(model, items.statistics(), dependent)
    free = _free_parameters(model)
    metrics = {
        "persons": everyone,
        "answers": int(item_fit["answers"].sum()),
        "parameters": free,
        "loglik": loglik,
        "aic": 2 * free - 2 * loglik,
        "bic": math.log(count) * free - 2 * loglik,
        **(
            {"holdout_persons": int(held), "holdout_loglik_per_person": held_loglik / held_weight}
            if held
            else {}
        ),
        **hidden.model.metrics(),
        **{f"baseline_{name}": x for name, x in hidden.baseline.metrics().items()},
        "srmsr": srmsr,
        "srmsr_by_chance": by_chance,
        "flagged_items": int(item_fit["flagged"].sum()),
        "dependent_pairs": len(dependent),
        "aberrant_share": aberrant / everyone,
        **{
            f"reliability_{s}": float(r)
            for s, r in zip(model.skills, persons.reliability(), strict=True)
        },
    }
    fairness = compare(model, sums.groups, findings)
    if fairness:
        metrics["biased_items"] = fairness.dif.filter("flagged")["item"].n_unique()
    names = model.q.items
    pair_table = pl.DataFrame(
        [(names[first], names[second], q3, n) for first, second, q3, n in dependent],
        {"item": pl.String, "other": pl.String, "q3": pl.Float64, "persons": pl.Int64},
        orient="row",
    )
    return Evaluation(
        model,
        _finite(metrics),
        item_fit,
        pair_table,
        findings,
        items.curves(),
        hidden.model.calibration(),
        persons.histogram,
        fairness,
    )


def _finite(metrics: dict[str, float]) -> dict[str, float]:
    """Without what the data were too few to give."""
    return {name: x for name, x in metrics.items() if math.isfinite(x)}


def _free_parameters(model: Model) -> int:
    own = model.estimated & ~model.link.carried if model.link else model.estimated
    count = int(model.estimate.errors.items[own].isfinite().sum())
    if model.config.covariance.method == "learned":
        skills = len(model.skills)
        count += skills * (skills - 1) // 2 + skills * (model.config.model.family == "1pl")
    return count


def _item_table(
    model: Model, statistics: dict[str, Tensor], dependent: list[Dependence]
) -> pl.DataFrame:
    decoder, blank = model.estimate.decoder, torch.where(model.estimated, 0, torch.nan)
    mdisc = decoder.a.norm(dim=1) + blank
    numbers = {
        "mdisc": mdisc,
        "mdiff": (decoder.b / mdisc).where(mdisc > 0.01, torch.nan),
        "d": blank - decoder.b,
    }
    worst_q3 = torch.full_like(mdisc, torch.nan)
    partners: list[str | None] = [None] * len(mdisc)
    for first, second, q3, _ in reversed(dependent):
        worst_q3[[first, second]] = q3
        partners[first], partners[second] = model.q.items[second], model.q.items[first]
    columns = {
        name: x.where(x.isfinite(), torch.nan).numpy()
        for name, x in (statistics | numbers | {"q3": worst_q3}).items()
    }
    table = pl.DataFrame({"item": model.q.items, **columns}, nan_to_null=True).cast(
        {"answers": pl.Int64}
    )

    def significant(name: str) -> pl.Expr:
        return pl.col(f"{name}_z").abs() > SIGNIFICANT

    reasons = {
        "probably mis-keyed": (pl.col("rest_correlation") < -0.05)
        & significant("rest_correlation"),
        "curve misfit": (pl.col("rmsd") >= 0.05) & (pl.col("rmsd_z") > SIGNIFICANT),
        "infit": ~pl.col("infit").is_between(0.7, 1.3) & significant("infit"),
        "outfit": ~pl.col("outfit").is_between(0.5, 1.5) & significant("outfit"),
        "drifted": pl.lit(model.items["drifted"] if model.link else False),
        "not estimated": pl.col("mdisc").is_null(),
    }
    texts: list[pl.Expr] = [pl.when(test).then(pl.lit(reason)) for reason, test in reasons.items()]
    texts.append("locally dependent with " + pl.lit(pl.Series(partners, dtype=pl.String)))
    why = pl.concat_str(texts, separator="; ", ignore_nulls=True)
    table = table.with_columns(flagged=why != "", reasons=why.replace("", None))
    leading = ["item", "flagged", "reasons", "answers", "p_correct", "mdisc", "mdiff", "d"]
    return table.select(*leading, pl.exclude(leading))
