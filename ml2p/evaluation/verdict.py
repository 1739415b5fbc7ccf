"""An evaluation in plain words."""

from ml2p.errors import counted, listed
from ml2p.evaluation.summary import Evaluation

GOOD_SRMSR, FAIR_SRMSR = 0.05, 0.08
RELIABLE = 0.7
FEWEST_PERSONS = 100


def headline(evaluation: Evaluation) -> tuple[str, str]:
    """A grade (good, fair or poor) and a sentence."""
    model, metrics = evaluation.model, evaluation.metrics
    flagged = int(metrics["flagged_items"])
    # Pairs with few persons have noisy correlations, which is no fault of the model's.
    srmsr = max(metrics.get("srmsr", 0) ** 2 - metrics.get("srmsr_by_chance", 0) ** 2, 0) ** 0.5
    if not model.converged:
        return "poor", "Do not use these estimates: the fit did not converge."
    if metrics["persons"] < FEWEST_PERSONS:
        return "fair", f"Too few persons ({metrics['persons']}) to judge the fit."
    if metrics.get("log_loss", 0) >= metrics.get("baseline_log_loss", 1):
        return "poor", "The model predicts answers no better than the items' averages do."
    if srmsr > FAIR_SRMSR or flagged > len(model.q.items) / 4:
        return "poor", f"The model fits poorly, with {counted(flagged, 'item')} to look at."
    if flagged:
        return "fair", f"The model fits, but look at {counted(flagged, 'item')}."
    if srmsr > GOOD_SRMSR or model.warnings:
        return "fair", "The model fits acceptably, and no item is flagged."
    return "good", "The model fits well, and no item is flagged."


def cautions(evaluation: Evaluation) -> list[str]:
    model, metrics = evaluation.model, evaluation.metrics
    found = list(model.warnings)
    if weak := [s for s in model.skills if metrics.get(f"reliability_{s}", 1) < RELIABLE]:
        found.append(
            "scores are too imprecise for decisions about individuals "
            f"(reliability under {RELIABLE}) in {listed(weak)}"
        )
    if evaluation.fairness and metrics["biased_items"]:
        biased = evaluation.fairness.dif.filter("flagged")["item"].unique(maintain_order=True)
        found.append(
            f"{counted(len(biased), 'item')} may be biased between groups: {listed(biased)}"
        )
    if metrics["aberrant_share"] > 0.02:
        found.append(
            f"{metrics['aberrant_share']:.1%} of persons gave very unlikely patterns of answers"
        )
    return found


def summary_lines(evaluation: Evaluation) -> list[str]:
    """For a terminal or a log."""
    metrics, flagged = evaluation.metrics, evaluation.item_fit.filter("flagged")
    names = {
        "log_loss": "log-loss",
        "baseline_log_loss": "by item means",
        "auc": "AUC",
        "srmsr": "SRMSR",
    }
    figures = ", ".join(f"{names[key]} {metrics[key]:.3f}" for key in names if key in metrics)
    lines = [f"{evaluation.model}.", headline(evaluation)[1], figures]
    if flagged.height:
        lines.append(
            "Flagged: "
            + listed(f"{item} ({why})" for item, why in flagged.select("item", "reasons").rows())
        )
    return lines + [
        f"warning: {text}"
        for text in dict.fromkeys(evaluation.findings.at("warning") + cautions(evaluation))
    ]
