"""`ml2p.fit`, with reading and standard errors, beside its peers' bare fits. One thread each."""

from common import DataSet, Fit, arguments, heading, rms, row, timed

import ml2p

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


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--sets", nargs="+", default=SETS)
    options = parser.parse_args()
    heading("Set", "Program", "Seconds", "Against ml2p", "RMSE, or log-likelihood")
    for name in options.sets:
        compare(DataSet(options.data / name), options)
