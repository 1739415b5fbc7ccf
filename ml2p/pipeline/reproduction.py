"""`ml2p reproduce`: retraining a version from its lineage, and comparing."""

import json
from dataclasses import dataclass

import torch

from ml2p.config import configure
from ml2p.linking import link
from ml2p.model import Model
from ml2p.pipeline import steps, versioning
from ml2p.pipeline.cluster import Cluster
from ml2p.pipeline.code import code_version
from ml2p.pipeline.preparation import prepare
from ml2p.pipeline.registry import Registry

AGREEMENT = 0.1  # standard errors, RMS


@dataclass(frozen=True)
class Reproduction:
    difference: float  # between the two models' parameters, in standard errors (RMS)
    code_then: str

    @property
    def agrees(self) -> bool:
        return self.difference <= AGREEMENT

    def __str__(self) -> str:
        text = (
            f"{'Reproduced' if self.agrees else 'NOT reproduced'}: the estimates differ by "
            f"{self.difference:.4f} standard errors (RMS; at most {AGREEMENT})."
        )
        if self.code_then != code_version():
            text += f" It was made by ml2p {self.code_then}, and this is {code_version()}."
        return text


def reproduce(registry: Registry, number: int) -> Reproduction:
    version = registry.version(number)
    config, original = configure(json.loads(version.tags["config"])), registry.load(version)
    compared = version.tags["compared_with"]
    reference = registry.load(registry.version(int(compared))) if compared else None
    # The same split of the work, on whatever device is here.
    here = configure(
        config, {"train.workers": int(version.tags["workers"]), "train.device": "auto"}
    )
    workspace = registry.workspace
    with workspace.scratch("reproductions") as scratch, Cluster(here.train) as cluster:
        data = prepare(
            versioning.files(workspace, version.tags["data_hash"]), here, scratch, cluster
        )
        start = steps.estimate_covariance(data, here, reference, cluster)
        model, _ = steps.train(data, start, here, cluster, scratch / "checkpoints")
    if reference and original.link:
        model = link(model, reference, data.findings.unused)
    return Reproduction(difference(original, model), version.tags["code_version"])


def difference(first: Model, second: Model) -> float:
    """The RMS difference of two models' estimates, in the first's standard errors."""
    if first.q.items != second.q.items or not first.estimated.equal(second.estimated):
        return torch.inf
    one, other, errors = first.estimate.decoder, second.estimate.decoder, first.estimate.errors
    gaps = (
        (one.items - other.items) / errors.items,
        (one.correlation - other.correlation) / errors.cov,
    )
    return float(torch.cat([gap.flatten() for gap in gaps]).square().nanmean().sqrt())
