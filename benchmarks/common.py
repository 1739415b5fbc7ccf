"""What the benchmarks share: data sets, running a peer, and judging estimates alike."""

import argparse
import logging
import os
import re
import statistics
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from unittest.mock import patch

ONE_THREAD = dict.fromkeys(
    [
        "OMP_NUM_THREADS",
        "MKL_NUM_THREADS",
        "OPENBLAS_NUM_THREADS",
        "POLARS_MAX_THREADS",
        "RAYON_NUM_THREADS",
    ],
    "1",
)
os.environ |= ONE_THREAD  # before the libraries start their pools

import numpy as np
import polars as pl
import psutil
import pyarrow
import torch

import ml2p
from ml2p.evaluation.likelihood import TOLERANCE, logliks
from ml2p.pipeline.workspace import Workspace, tracking_uri
from ml2p.vae.answers import Answers
from ml2p.vae.blocks import blocks
from ml2p.vae.decoder import Decoder
from ml2p.vae.draws import Draws
from ml2p.vae.tied import encode

PEERS = Path(__file__).parent / "peers"
pyarrow.set_cpu_count(1)
logging.getLogger("ml2p").setLevel(logging.ERROR)


def arguments(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "data", type=Path, help="a folder of data sets, each as `ml2p simulate` writes it"
    )
    parser.add_argument("--python", default="python", help="one that has PyPI mirt and deepirtools")
    parser.add_argument("--rscript", default="Rscript", help="one that has R mirt")
    return parser


@dataclass
class Fit:
    seconds: float
    a: np.ndarray
    b: np.ndarray
    cov: np.ndarray
    theta: np.ndarray | None = None
    score_seconds: float | None = None

    @classmethod
    def of(cls, model, seconds, theta=None):
        decoder = model.estimate.decoder
        return cls(seconds, decoder.a.numpy(), decoder.b.numpy(), decoder.cov.numpy(), theta)


@dataclass
class DataSet:
    folder: Path

    @property
    def files(self):
        return self.folder / "responses", self.folder / "q_matrix.csv"

    @cached_property
    def q(self):
        return pl.read_csv(self.files[1]).drop("item").to_numpy() == 1

    @cached_property
    def x(self):
        items = pl.read_csv(self.files[1])["item"].to_list()
        return pl.read_parquet(self.files[0]).select(items).cast(pl.Float64).to_numpy()

    @cached_property
    def truth(self):
        if not (folder := self.folder / "truth").exists():
            return None
        items, cov = pl.read_csv(folder / "items.csv"), pl.read_csv(folder / "correlation.csv")
        theta = (
            pl.read_parquet(folder / "abilities.parquet", n_rows=100_000).drop("person").to_numpy()
        )
        return Fit(
            0,
            items.select("^a_.*$").to_numpy(),
            items["b"].to_numpy(),
            cov[:, 1:].to_numpy(),
            theta,
        )

    def accuracy(self, fit):
        """Errors against the truth, or else the log-likelihood."""
        if self.truth:
            below = np.tril_indices(len(fit.cov), -1)
            a, cov = (fit.a - self.truth.a)[self.q], (fit.cov - self.truth.cov)[below]
            return f"a {rms(a):.3f}, Σ {rms(cov):.3f}"
        if np.linalg.eigvalsh(fit.cov)[0] < 1e-5:
            return "singular Σ"
        decoder = Decoder(
            *(torch.tensor(p).double() for p in (fit.a, fit.b, np.zeros(len(fit.cov)), fit.cov))
        )
        answers = Answers(
            torch.tensor(np.nan_to_num(self.x, nan=-1)).char(), 2 * torch.arange(len(self.x))
        )
        draws = Draws(256, 4096, len(fit.cov), 0, torch.device("cpu"))
        draws.pool = draws.pool.double()
        parts = (logliks(b, encode(b, TOLERANCE), draws) for b in blocks([answers], decoder))
        return f"{sum(part.sum() for part in parts):.1f}"

    def peer(self, program, script, *options, limit=900):
        """A peer's fit, or why there is none."""
        with TemporaryDirectory() as folder:
            np.savetxt(f"{folder}/x.csv", self.x, "%g", ",")
            np.savetxt(f"{folder}/q.csv", self.q, "%d", ",")
            try:
                command = [program, PEERS / script, folder, *options]
                subprocess.run(command, check=True, capture_output=True, timeout=limit)
            except subprocess.TimeoutExpired:
                return f"over {limit} s"
            except subprocess.CalledProcessError as error:
                print(error.stderr.decode()[-300:], file=sys.stderr)
                return "failed"
            found = {
                f.stem: np.loadtxt(f, delimiter=",")
                for f in Path(folder).glob("*.csv")
                if f.stem not in ("x", "q")
            }
        fit = Fit(**found)
        signs = np.sign(fit.a.sum(0))  # peers may reflect a skill, and give it any variance
        scale = signs * np.sqrt(fit.cov.diagonal())
        fit.a, fit.cov = fit.a * scale, fit.cov / np.outer(scale, scale)
        fit.theta = None if fit.theta is None else fit.theta / scale
        return fit


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def timed(work, repeats=1):
    """The result, and the median seconds."""
    seconds = []
    for _ in range(repeats):
        began = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - began)
    return result, statistics.median(seconds)


class Run(NamedTuple):
    seconds: float
    megabytes: int  # the peak of its largest process
    steps: dict  # the seconds of each of a pipeline's tasks


def watched(*arguments, folder=None, threads=False):
    """Run a program of this environment, on one thread unless `threads`."""
    env = {k: v for k, v in os.environ.items() if not (threads and k in ONE_THREAD)}
    program, peak, starts, lines = Path(sys.executable).with_name(arguments[0]), 0, {}, []
    began = time.perf_counter()
    process = psutil.Popen(
        [program, *arguments[1:]], cwd=folder, env=env, text=True,
        stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
    )  # fmt: skip

    def listen():
        for line in process.stdout:
            lines.append(line)
            if line.startswith("... "):
                starts[line[4:].strip()] = time.perf_counter()

    (listener := threading.Thread(target=listen)).start()
    while listener.is_alive() and process.poll() is None:
        with suppress(psutil.Error, OSError):
            for member in process, *process.children(recursive=True):
                found = re.findall(
                    r"VmHWM:\s*(\d+)", Path(f"/proc/{member.pid}/status").read_text()
                )
                peak = max([peak, *map(int, found)])
        listener.join(0.5)
    if process.wait():
        raise RuntimeError("".join(lines[-30:]))
    ends = [*list(starts.values())[1:], ended := time.perf_counter()]
    steps = {name: end - start for (name, start), end in zip(starts.items(), ends, strict=False)}
    return Run(ended - began, peak // 1024, steps)


def champion_of(folder):
    """A workspace's, as MLflow loads it."""
    import mlflow

    with patch.dict(os.environ):  # MLflow exports the address, which later runs must not inherit
        mlflow.set_tracking_uri(tracking_uri(Workspace.at(folder)))
        return mlflow.pyfunc.load_model("models:/ml2p@champion")


def z_scores(model, data):
    """The item estimates' errors, in standard errors."""
    fitted, errors = model.estimate.decoder, model.estimate.errors
    error = np.column_stack([fitted.a.numpy() - data.truth.a, fitted.b.numpy() - data.truth.b])
    z = error / errors.items.numpy()[:, : error.shape[1]]
    return z[np.isfinite(z)]


def judged(model, data):
    z, error = z_scores(model, data), data.accuracy(Fit.of(model, 0))
    return (
        f"{model.estimate.convergence}; {error}; z {rms(z):.2f}; cover {np.mean(abs(z) < 1.96):.1%}"
    )


def simulated(folder, *design, seed, family="2pl"):
    ml2p.simulate(folder, *design, seed=seed, family=family)
    return DataSet(folder)


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))
