"""`ml2p.fit`, with reading and standard errors, beside its peers' bare fits. One thread each."""

from common import DataSet, Fit, heading, rms, row, timed

import ml2p
import torch

SETS = ["ml2pvae-demo", "sim4", "ecpe", "timss11", "sim6", "sim20"]


def peers(data, options):
    name = data.folder.name
    if name != "sim20":  # where both mirts fail
        method = "EM" if name == "ml2pvae-demo" else "MHRM"  # EM fails on the others
        yield "R mirt", data.peer(options.rscript, "mirt.R", method, *["score"] * (name == "sim6"))
        yield "PyPI mirt", data.peer(options.python, "python_peer.py", "mirt", limit=120)
    yield "DeepIRTools", data.peer(options.python, "python_peer.py", "deepirtools")


def compare(data, options):
    model, seconds = timed(lambda: ml2p.fit(*data.files), repeats=5)
    row(data.folder.name, "**ml2p**", f"{seconds:.2f}", "", data.accuracy(Fit.of(model, seconds)))
    for peer, fit in peers(data, options):
        if isinstance(fit, str):
            row("", peer, fit, "", "")
            continue
        row("", peer, f"{fit.seconds:.1f}", f"{fit.seconds / seconds:.0f}x", data.accuracy(fit))
        if fit.score_seconds:
            scores, ours = timed(lambda: model.score(data.files[0]), repeats=5)
            theta = scores.select("^theta_.*$").to_numpy()
            row(
                "", "**ml2p**, scoring", f"{ours:.2f}", "", f"θ {rms(theta - data.truth.theta):.3f}"
            )
            row(
                "",
                f"{peer}, `fscores` MAP",
                f"{fit.score_seconds:.1f}",
                f"{fit.score_seconds / ours:.0f}x",
                f"θ {rms(fit.theta - data.truth.theta):.3f}",
            )


def against_peers(options, folder):
    heading("Set", "Program", "Seconds", "Against ml2p", "RMSE, or log-likelihood")
    for name in options.sets:
        compare(DataSet(options.data / name), options)


def arithmetic(options, folder):
    """The sim20 fit's multiplications and additions, against this core's best rate."""
    files, square = DataSet(options.data / "sim20").files, torch.rand(2000, 2000)
    rate = 2 * 2000**3 / timed(lambda: square @ square, repeats=7)[1]
    seconds = timed(lambda: ml2p.fit(*files), repeats=3)[1]
    with torch.profiler.profile(with_flops=True) as profile:
        ml2p.fit(*files)
    events = sorted(profile.key_averages(), key=lambda event: -event.self_cpu_time_total)
    products = sum(event.flops for event in events if "mm" in event.key)
    heading("sim20", "Seconds", "GFLOP in matrix products", "This core's GFLOP/s", "Their share")
    row(
        "fit",
        f"{seconds:.2f}",
        f"{products / 1e9:.0f}",
        f"{rate / 1e9:.0f}",
        f"{products / rate / seconds:.0%}",
    )
    total = sum(event.self_cpu_time_total for event in events)
    print("\nIn torch:", *(f"{e.key[6:]} {e.self_cpu_time_total / total:.0%}," for e in events[:8]))
