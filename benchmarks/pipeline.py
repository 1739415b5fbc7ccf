"""The pipeline: two workers against one, ten million persons, and its fixed cost."""

import statistics
import time
from pathlib import Path

from common import champion_of, heading, judged, row, simulated, timed, watched

import ml2p
from ml2p import stages
from ml2p.config import configure
from ml2p.pipeline import steps, versioning
from ml2p.pipeline.cluster import Cluster
from ml2p.pipeline.preparation import prepare
from ml2p.pipeline.reproduction import difference
from ml2p.pipeline.workers import Job, run_on_ray
from ml2p.pipeline.workspace import Workspace


def workspace_with(persons, folder):
    data = simulated(folder / "sim", persons, 200, 20, seed=36)
    watched("ml2p", "init", folder / "w", "--responses", data.files[0], "--q-matrix", data.files[1])
    return data, Workspace.at(folder / "w")


def trained(data, start, config, checkpoints):
    """The model, the seconds in the training loop, and those with Ray Train's start and stop."""

    def stage(share, report, resume):
        began = time.perf_counter()
        estimate = stages.train(share, design, start, config, report, resume)
        return estimate, time.perf_counter() - began

    design, job = data.design, Job(stage, data.training, config)
    with Cluster(config.train) as cluster:
        cluster.connect(config.train.workers)
        (((estimate, looping), _), whole) = timed(lambda: run_on_ray(job, cluster, checkpoints))
    return ml2p.Model(data.q, estimate, config), looping, whole


def two_workers(options, folder):
    _, workspace = workspace_with(1_000_000, folder)
    configs = [configure({"train": {"workers": n, "device": "cpu"}}) for n in (1, 2)]
    with workspace.scratch() as scratch:
        with Cluster(configs[1].train) as cluster:
            version = versioning.files(workspace, versioning.snapshot(workspace))
            data = prepare(version, configs[1], scratch, cluster)
            start = steps.estimate_covariance(data, configs[1], None, cluster)
        runs = [trained(data, start, c, scratch / str(n)) for n, c in enumerate(configs * 3)]
    models, *times = zip(*runs, strict=True)
    heading("1,000,000 x 200 x 20, median of three", "One worker", "Two", "Ratio", "Each trial")
    for label, seconds in zip(("Training", "With Ray Train's start"), times, strict=True):
        ones, twos = seconds[::2], seconds[1::2]
        trials = ", ".join(f"{one / two:.2f}x" for one, two in zip(ones, twos, strict=True))
        alone, both = statistics.median(ones), statistics.median(twos)
        row(label, f"{alone:.1f}", f"{both:.1f}", f"{alone / both:.2f}x", trials)
    print(f"\nThe estimates differ by {difference(*models[:2]):.4f} standard errors (RMS).")


def ten_million(options, folder):
    tasks, seconds = ("validate", "estimate covariance", "train", "evaluate"), []
    heading("`ml2p run`, 200 x 20, two workers", "Seconds", *tasks, "Peak MB", "Result")
    for persons in 1_000_000, 10_000_000:
        data, workspace = workspace_with(persons, folder / str(persons))
        run = watched("ml2p", "run", "--set", "train.workers=2", folder=workspace.root)
        result = judged(champion_of(workspace.root).get_raw_model(), data)
        times = (f"{s:.0f}" for s in (run.seconds, *map(run.steps.get, tasks)))
        row(f"{persons:,} persons", *times, f"{run.megabytes:,}", result)
        seconds.append(run.seconds)
    row("Ratio", f"{seconds[1] / seconds[0]:.1f}x", *[""] * 6)


def overhead(options, folder):
    ours, bare = [], []
    for trial in map(str, range(3)):
        watched("ml2p", "init", folder / trial)
        ours.append(watched("ml2p", "run", folder=folder / trial, threads=True).seconds)
        script = Path(__file__).with_name("empty_pipeline.py")
        bare.append(watched("python", script, folder=folder / trial, threads=True).seconds)
    ours, bare = map(statistics.median, (ours, bare))
    heading("First run, median of three", "`ml2p run` on the sample", "The empty tools", "Ratio")
    row("Seconds", f"{ours:.1f}", f"{bare:.1f}", f"{ours / bare:.2f}x")
