"""python python_peer.py FOLDER mirt|deepirtools.

Reads x.csv and q.csv there, and writes the estimates.
"""

import os
import sys
import time

import numpy as np


def pypi_mirt(x, q):
    import mirt

    skills = q.shape[1]
    lines = [f"F{k} = {', '.join(map(str, np.flatnonzero(q[:, k]) + 1))}" for k in range(skills)]
    lines.append("COV = " + ", ".join(f"F{i}*F{k}" for i in range(skills) for k in range(i)))
    yield
    result = mirt.fit_mirt(
        np.nan_to_num(x, nan=-1).astype(int),
        spec="\n".join(lines),
        n_quadpts={3: 15, 4: 9}.get(skills, 5),
        accelerate="squarem",
        compute_standard_errors=False,
    )
    parameters = result.model.parameters
    yield parameters["slopes"], -parameters["intercepts"], result.latent_covariance


def deep_irt_tools(x, q):
    import deepirtools
    import torch

    deepirtools.manual_seed(1)
    (items, skills), x = q.shape, torch.tensor(x).float()
    yield
    model = deepirtools.IWAVE(
        model_type="grm",
        latent_size=skills,
        n_cats=[2] * items,
        Q=torch.tensor(q).float(),
        correlated_factors=list(range(skills)),
        verbose=False,
    )
    model.fit(
        x.nan_to_num(), missing_mask=(~x.isnan()).float() if x.isnan().any() else None, iw_samples=5
    )
    yield model.loadings.numpy(), -model.intercepts.numpy().ravel(), model.cov.numpy()


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    x, q = (np.loadtxt(name, delimiter=",") for name in ("x.csv", "q.csv"))
    steps = {"mirt": pypi_mirt, "deepirtools": deep_irt_tools}[sys.argv[2]](x, q)
    next(steps)  # imports and set-up are not timed
    began = time.perf_counter()
    a, b, cov = next(steps)
    for name, value in {
        "seconds": [time.perf_counter() - began],
        "a": a,
        "b": b,
        "cov": cov,
    }.items():
        np.savetxt(f"{name}.csv", value, delimiter=",")
