"""Each interface on simulated data, and how validation grows with the data. One thread."""

import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from common import heading, row, timed

import ml2p

DESIGNS = {
    "2,000 x 25 x 3": (2000, 25, 3),
    "100,000 x 120 x 10": (100_000, 120, 10),
    "100,000 x 1,000 x 10, 40 answers each": (100_000, 1000, 10, 40),
}


def command(*arguments):
    """Seconds and peak megabytes of an `ml2p` command."""
    began, program = time.perf_counter(), Path(sys.executable).with_name("ml2p")
    process = subprocess.Popen(
        [program, *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"ml2p {arguments[0]} failed")
    return time.perf_counter() - began, usage.ru_maxrss // 1024


def interfaces(label, design, folder):
    ml2p.simulate(folder / "sim", *design, seed=11)
    responses, q, saved = folder / "sim/responses", folder / "sim/q_matrix.csv", folder / "model"
    (model := ml2p.fit(responses, q)).save(saved)
    work = {
        "validate": (lambda: ml2p.validate(responses, q), [responses, "--q-matrix", q]),
        "fit": (lambda: ml2p.fit(responses, q), [responses, "--q-matrix", q, "--out", saved]),
        "score": (
            lambda: model.score(responses),
            [saved, responses, "--out", folder / "s.parquet"],
        ),
        "evaluate": (
            lambda: ml2p.evaluate(model, responses),
            [saved, responses, "--out", folder / "r"],
        ),
    }
    row(
        label,
        *(
            f"{timed(call)[1]:.2f}, {command(name, *arguments)[0]:.1f}"
            for name, (call, arguments) in work.items()
        ),
    )


def validation(folder):
    heading("`ml2p validate`, 200 items", "Seconds", "Peak MB")
    for form, extra in ("wide", []), ("long, 20 answers each", ["--responses-per-person=20"]):
        for persons in 300_000, 3_000_000:
            command(
                "simulate", f"--out={folder}/big", f"--persons={persons}", "--items=200", *extra
            )
            seconds, peak = command(
                "validate", folder / "big/responses", f"--q-matrix={folder}/big/q_matrix.csv"
            )
            row(f"{persons:,} persons, {form}", f"{seconds:.1f}", peak)


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        validation(Path(scratch))  # first: a child's peak memory starts from this process's
        heading("Seconds in Python, and as a command", "validate", "fit", "score", "evaluate")
        for label, design in DESIGNS.items():
            interfaces(label, design, Path(scratch))
