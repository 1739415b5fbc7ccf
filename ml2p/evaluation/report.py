"""`report.html`: one file that works offline, and holds nothing about any one person."""

from importlib.resources import files
from typing import Any

import polars as pl
from jinja2 import Environment, PackageLoader
from markupsafe import Markup
from torch import Tensor

from ml2p.evaluation.persons import REACH
from ml2p.evaluation.summary import Evaluation
from ml2p.evaluation.verdict import cautions, headline

FEWEST_IN_POINT = 5  # persons behind a point of an item's curve
COLUMNS = (
    "item",
    "reasons",
    "answers",
    "p_correct",
    "mdisc",
    "mdiff",
    "d",
    "infit",
    "outfit",
    "rmsd",
    "rest_correlation",
    "q3",
)


def render(evaluation: Evaluation) -> str:
    environment = Environment(
        loader=PackageLoader("ml2p.evaluation", "page"), autoescape=True, trim_blocks=True
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    page, (grade, sentence) = files("ml2p.evaluation") / "page", headline(evaluation)
    return environment.get_template("report.html").render(
        style=Markup((page / "report.css").read_text("utf-8")),
        script=Markup((page / "report.js").read_text("utf-8")),
        grade=grade,
        headline=sentence,
        cautions=cautions(evaluation),
        model=evaluation.model,
        metrics=evaluation.metrics,
        flagged=evaluation.item_fit.filter("flagged")
        .sort("rmsd", descending=True, nulls_last=True)
        .select("item", "reasons")
        .rows(),
        pairs=evaluation.dependent_pairs.rows(),
        fairness=evaluation.fairness,
        findings=list(evaluation.findings),
        data=_chart_data(evaluation),
    )


def _chart_data(evaluation: Evaluation) -> dict[str, Any]:
    model, link = evaluation.model, evaluation.model.link
    items = evaluation.item_fit.select(COLUMNS).with_columns(pl.col(pl.Float64).round(3)).to_dicts()
    slopes, errors = _numbers(model.estimate.decoder.a), _numbers(model.estimate.errors.a)
    for i, (item, points) in enumerate(zip(items, _numbers(evaluation.curves), strict=True)):
        item["curve"] = [point for point in points if point[0] >= FEWEST_IN_POINT]
        item["slopes"] = [
            [int(k), slopes[i][k], errors[i][k]] for k in model.q.loads[i].nonzero()[0]
        ]
    others = model.items.select("^(se_)?(c|b[0-9]+)$").rows(named=True)
    for item, row in zip(items, others, strict=False):
        own = (name for name, x in row.items() if x is not None and not name.startswith("se_"))
        item["others"] = [[name, row[name], row[f"se_{name}"]] for name in own]
    if link:
        for item, earlier, drifted in zip(
            items, _numbers(link.earlier_b), link.drifted.tolist(), strict=True
        ):
            item |= {"earlier_b": earlier, "drifted": drifted}
    return {
        "graded": model.config.model.family == "graded",
        "skills": model.skills,
        "identified": model.population["identified"].to_list(),
        "items": items,
        "correlation": _numbers(model.estimate.decoder.correlation),
        "correlation_se": _numbers(model.estimate.errors.cov),
        "histogram": evaluation.histogram.tolist(),
        "reach": REACH,
        "calibration": _numbers(evaluation.calibration.T),
        "convergence": {
            "measure": model.estimate.convergence.measure,
            "curve": model.estimate.convergence.curve,
        },
    }


def _numbers(x: Tensor) -> Any:
    """Nested lists, rounded, with None for NaN."""
    rounded = x.double().round(decimals=3).numpy().astype(object)
    rounded[~x.isfinite().numpy()] = None
    return rounded.tolist()
