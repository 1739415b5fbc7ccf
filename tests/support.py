"""Simulated data, and answers worked out without the library's numerics."""

import itertools
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch

from ml2p.simulation import random_test
from ml2p.vae.answers import Answers
from ml2p.vae.decoder import Decoder

ML2P = str(Path(sys.executable).with_name("ml2p"))
REFERENCE = Path(__file__).parents[2] / "shared" / "data"
needs_reference = pytest.mark.skipif(not REFERENCE.is_dir(), reason="no reference data")


def sample(persons=1000, items=12, skills=2, seed=0, family="2pl", **changes):
    """A test, wide responses to it, and the abilities behind them."""
    rng = np.random.default_rng(seed)
    truth = random_test(items, skills, rng).as_family(family, rng)
    truth = replace(truth, **{name: change(truth) for name, change in changes.items()})
    theta = truth.abilities(persons, rng)
    return truth, truth.respond(theta, rng), theta


def long(wide):
    return wide.unpivot(index="person", variable_name="item", value_name="response").drop_nulls()


def with_missing(wide, share, seed=0):
    rng = np.random.default_rng(seed)
    kept = (pl.when(pl.Series(rng.random(wide.height) >= share)).then(c) for c in wide.columns[1:])
    return wide.with_columns(kept)


def decoder_of(truth):
    zero = np.zeros(len(truth.cov))
    return Decoder(
        *(torch.tensor(x, dtype=torch.float64) for x in (truth.a, truth.b, zero, truth.cov)),
        guessing=None if truth.c is None else torch.tensor(truth.c)[:, None],
        steps=None if truth.steps is None else torch.tensor(truth.steps),
    )


def answers_of(wide, gathered=False):
    values = torch.tensor(wide.drop("person").fill_null(-1).to_numpy().astype(np.int8))
    keys = torch.arange(len(values)) * 2
    if not gathered:
        return Answers(values.contiguous(), keys)
    order = (values < 0).char().argsort(dim=1, stable=True)[:, : int((values >= 0).sum(1).max())]
    return Answers(values.gather(1, order), keys, order.int())


def chances(theta, a, b, c=None, steps=None):
    """[points, items, scores], from the models' textbook forms."""
    z = (theta @ a.T - b)[..., None]
    reached = z.sigmoid() if steps is None else (z - steps).sigmoid()
    reached = reached if c is None else c + (1 - c) * reached
    return -torch.cat([torch.ones_like(z), reached, torch.zeros_like(z)], 2).diff()


def quadrature(values, a, b, cov, points=61, c=None, steps=None):
    """Each person's log-likelihood, posterior mean and posterior SD, on a grid."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(points)
    grid = torch.tensor(list(itertools.product(nodes, repeat=len(cov))))
    mass = torch.tensor(list(itertools.product(weights / weights.sum(), repeat=len(cov)))).prod(1)
    theta = grid @ torch.linalg.cholesky(cov).T
    logs = chances(theta, a, b, c, steps).clamp(min=1e-300).log().unbind(2)
    joint = sum((values == score).double() @ log.T for score, log in enumerate(logs)) + mass.log()
    mean = joint.softmax(1) @ theta
    return joint.logsumexp(1), mean, (joint.softmax(1) @ theta**2 - mean**2).sqrt()


def z_scores(model, truth):
    """The item estimates' errors, in standard errors."""
    fitted, errors = model.estimate.decoder, model.estimate.errors
    z = np.r_[
        ((fitted.a.numpy() - truth.a) / errors.a.numpy()).ravel(),
        (fitted.b.numpy() - truth.b) / errors.b.numpy(),
    ]
    return z[np.isfinite(z)]


def rms(values):
    return float(np.sqrt(np.mean(np.asarray(values) ** 2)))


def thetas(scores):
    return scores.select("^theta_.*$").to_numpy()


def with_parameters(model, truth):
    """The model, with the true parameters for its estimates."""
    return replace(model, estimate=replace(model.estimate, decoder=decoder_of(truth)))


def command(folder, *arguments, check=True, env=None):
    """Run `ml2p` as a user would."""
    done = subprocess.run(
        [ML2P, *arguments], cwd=folder, capture_output=True, text=True, env=env, timeout=400
    )
    assert done.returncode == 0 or not check, done.stderr
    return done


def wait_for(condition, seconds=200):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result
