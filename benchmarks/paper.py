"""Rebuilds the comparison in Converse et al. (2021): tables on stdout, and two figures."""

import pickle
from pathlib import Path

from common import DataSet, Fit, arguments, heading, row, timed

import ml2p
import numpy as np
import polars as pl
import torch
from matplotlib import pyplot

from ml2p.config import configure
from ml2p.training.adam import Recipe, new_autoencoder
from ml2p.training.batches import batches
from ml2p.training.design import Design
from ml2p.training.share import Share
from ml2p.vae.answers import Answers

SETS = ["sim6", "ecpe", "sim20", "sim4"]
R_METHODS = {"MH-RM": "MHRM", "QMCEM": "QMCEM", "MCEM": "MCEM"}


def variants(data):
    mlp, known = {"model.encoder": "mlp"}, data.folder / "truth/correlation.csv"
    if data.truth:
        yield "full", mlp | {"covariance": {"method": "known", "file": known}}
    yield "est", mlp | {"covariance.method": "pearson"}
    yield "ind", mlp | {"covariance.method": "independent"}
    yield "mlp, Σ learned", mlp
    yield "tied (default)", {}


def ours(data, config, persons=None):
    responses = pl.read_parquet(data.files[0]).head(persons or len(data.x))
    model, seconds = timed(lambda: ml2p.fit(responses, data.files[1], config))
    return Fit.of(model, seconds, model.score(responses).select("^theta_.*$").to_numpy())


def by_mirt(data, method, options):
    """Kept in the output folder, because it is slow. None if it was not asked for."""
    kept = options.out / f"{data.folder.name}-{method}.pickle"
    if not kept.exists() and options.mirt:
        kept.write_bytes(
            pickle.dumps(data.peer(options.rscript, "mirt.R", method, "score", limit=options.limit))
        )
    return pickle.loads(kept.read_bytes()) if kept.exists() else None


def errors(data, fit, truth):
    """RMSE, bias and correlation for a, b and theta."""
    pairs = (
        (fit.a[data.q], truth.a[data.q]),
        (fit.b, truth.b),
        (fit.theta.ravel(), truth.theta[: len(fit.theta)].ravel()),
    )
    return [
        (np.sqrt(np.mean((x - y) ** 2)), np.mean(x - y), np.corrcoef(x, y)[0, 1]) for x, y in pairs
    ]


def published_recipe_seconds(data, steps=1500):
    """Ten epochs at batch size 1, scaled up from so many steps."""
    values, settings = torch.tensor(data.x).char(), configure("published").train
    share, design = (
        Share.of([Answers(values, torch.arange(len(values)))], values.shape[1]),
        Design(torch.tensor(data.q)),
    )
    start = ml2p.fit(*data.files, {"train.max_passes": 1}).estimate.decoder
    model = new_autoencoder(
        share, design, start, Recipe(None, ["sigmoid"], 1, settings.learning_rate, 1, 1, 1)
    )
    optimiser, stream = (
        torch.optim.Adam(model.parameters(), settings.learning_rate, fused=True),
        batches(share, 1),
    )

    def train():
        for _ in range(steps):
            optimiser.zero_grad()
            model(next(stream), torch.randn(1, 1, data.q.shape[1])).backward()
            optimiser.step()

    return timed(train)[1] / steps * settings.epochs * len(values)


def plot_recovery(data, fit, axes):
    for k in range(data.q.shape[1]):
        axes[0].scatter(data.truth.a[data.q[:, k], k], fit.a[data.q[:, k], k], s=8, color=f"C{k}")
        axes[2].scatter(data.truth.theta[:150, k], fit.theta[:150, k], s=3, color=f"C{k}")
    axes[1].scatter(data.truth.b, fit.b, s=8, color="0.3")
    for axis, name in zip(axes, "abθ", strict=True):
        axis.axline((0, 0), slope=1, color="0.6", linewidth=0.8)
        axis.set(xlabel=f"true {name}", ylabel=f"estimated {name}", title=data.folder.name)


def plot_sample_sizes(data, out):
    figure, axes = pyplot.subplots(1, 4, figsize=(12, 3), layout="constrained")
    sizes = [500, 1000, 2000, 5000, 10_000, 20_000]
    for name, config in variants(data):
        fits = [ours(data, config, persons) for persons in sizes]
        lines = np.array(
            [[*(e[0] for e in errors(data, fit, data.truth)), fit.seconds] for fit in fits]
        )
        for axis, line, label in zip(
            axes, lines.T, ["RMSE of a", "RMSE of b", "RMSE of θ", "seconds"], strict=True
        ):
            axis.semilogx(sizes, line, marker=".", label=name)
            axis.set(xlabel=f"persons of {data.folder.name}", ylabel=label)
    axes[1].legend(frameon=False)
    figure.savefig(out / "sample-size.png", dpi=80)


def main(options):
    sets = [DataSet(options.data / name) for name in options.sets]
    ours(sets[0], {"model.encoder": "mlp"}, 500)  # imports are not timed
    figure, axes = pyplot.subplots(3, 3, figsize=(10, 9), layout="constrained")
    rows_of_axes = iter(axes)
    heading("Set", "Method", *(f"{name}: RMSE, bias, r" for name in "abθ"), "Seconds")
    for data in sets:
        fits = {name: by_mirt(data, method, options) for name, method in R_METHODS.items()}
        fits |= {name: ours(data, config) for name, config in variants(data)}
        truth = data.truth or fits["MH-RM"] or fits["tied (default)"]
        for name, fit in fits.items():
            if isinstance(fit, Fit):
                cells = [
                    f"{rmse:.3f}, {bias:+.3f}, {r:.3f}"
                    for rmse, bias, r in errors(data, fit, truth)
                ]
                row(
                    data.folder.name,
                    name,
                    *(["reference", "", ""] if fit is truth else cells),
                    f"{fit.seconds:.1f}",
                )
            elif fit:
                row(data.folder.name, name, "", "", "", fit)
        row(
            data.folder.name,
            "published recipe",
            "",
            "",
            "",
            f"{published_recipe_seconds(data):.0f}",
        )
        if data.truth:
            plot_recovery(data, fits["full"], next(rows_of_axes))
    figure.savefig(options.out / "recovery.png", dpi=80)
    plot_sample_sizes(sets[0], options.out)


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--out", type=Path, default=Path("build/paper"))
    parser.add_argument("--sets", nargs="+", default=SETS)
    parser.add_argument("--mirt", action="store_true", help="also run R mirt, which takes hours")
    parser.add_argument("--limit", type=int, default=900, help="seconds for each of its fits")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    main(options)
