"""Each interface on simulated data. One thread."""

import subprocess
import sys

from common import champion_of, heading, row, simulated, timed, watched

import ml2p
import polars as pl
import torch
from ml2p.vae.answers import Answers

DESIGNS = {
    "2,000 x 25 x 3": (2000, 25, 3),
    "100,000 x 120 x 10": (100_000, 120, 10),
    "100,000 x 1,000 x 10, 40 answers each": (100_000, 1000, 10, 40),
}
HEAVY = {"torch", "polars", "prefect", "ray", "mlflow", "dvc"}


def registered(data, folder):
    """The pipeline's run on the data, and its champion as MLflow loads it."""
    watched("ml2p", "init", folder, "--responses", data.files[0], "--q-matrix", data.files[1])
    run = watched("ml2p", "run", folder=folder)
    return run, champion_of(folder)


def each_interface(label, data, folder):
    (responses, q), saved = data.files, folder / "model"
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
    row(label, "Python", *(f"{timed(call)[1]:.2f}" for call, _ in work.values()))
    commands = (watched("ml2p", name, *arguments) for name, (_, arguments) in work.items())
    row("", "command", *(f"{run.seconds:.1f}" for run in commands))
    (run, champion), frame = registered(data, folder / "w"), pl.read_parquet(responses).to_pandas()
    fitting = run.steps["estimate covariance"] + run.steps["train"]
    row(
        "",
        "pipeline",
        f"{run.steps['validate']:.2f}",
        f"{fitting:.1f}",
        "",
        f"{run.steps['evaluate']:.2f}",
    )
    row("", "registered model", "", "", f"{timed(lambda: champion.predict(frame))[1]:.2f}", "")


def interfaces(options, folder):
    heading("Seconds", "Interface", "validate", "fit", "score", "evaluate")
    for number, (label, design) in enumerate(DESIGNS.items()):
        own = folder / str(number)
        each_interface(label, simulated(own / "sim", *design, seed=31), own)
    traced = [
        sys.executable,
        "-X",
        "importtime",
        "-c",
        "from ml2p.cli import main; main()",
        "--help",
    ]
    imported = subprocess.run(traced, capture_output=True, text=True, check=True).stderr.split()
    print(
        f"\n`ml2p --help`: {watched('ml2p', '--help').seconds:.2f} s; of", *sorted(HEAVY), end=" "
    )
    print("it imports", ", ".join(HEAVY & set(imported)) or "none")


def one_person(options, folder):
    heading(
        "One person",
        "Core, ms",
        "array",
        "polars",
        "long",
        "pandas",
        "`next_item`",
        "MLflow's `predict`",
    )
    for items, skills in (30, 3), (200, 20):
        data = simulated(folder / f"sim{items}", 5000, items, skills, seed=32)
        champion = registered(data, folder / f"w{items}")[1]
        model, wide = champion.get_raw_model(), pl.read_parquet(data.files[0])[:1]
        array, pandas = wide.drop("person").to_numpy(), wide.to_pandas()
        long = wide.unpivot(index="person", variable_name="item", value_name="response")
        answers = Answers(torch.tensor(array), torch.zeros(1).long())
        calls = [
            (model.scorer.scores, answers),
            *((model.score, x) for x in (array, wide, long, pandas)),
        ]
        calls += [(model.next_item, wide[:, :-10]), (champion.predict, pandas)]
        core, *others = (timed(lambda f=f, x=x: f(x), repeats=300)[1] for f, x in calls)
        row(f"{items} x {skills}", f"{core * 1000:.2f}", *(f"{s / core:.1f}x" for s in others))
