"""The pipeline's steps from a data version to a model. The flow and `reproduce` share them."""

from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from ml2p import stages
from ml2p.config import Config, configure
from ml2p.data.q_matrix import QMatrix
from ml2p.data.validation import validated
from ml2p.errors import Findings, InputError, listed
from ml2p.fitting import read_design
from ml2p.model import Model
from ml2p.pipeline import versioning
from ml2p.pipeline.shards import Shards, write_shards
from ml2p.pipeline.workspace import Workspace
from ml2p.ticker import Ticker
from ml2p.training.design import Design
from ml2p.training.share import Share
from ml2p.vae.decoder import Decoder


@dataclass(frozen=True)
class Dataset:
    q: QMatrix
    design: Design
    training: Shards
    held_out: Shards
    findings: Findings


def prepare(workspace: Workspace, data_hash: str, config: Config, scratch: Path) -> Dataset:
    """Validate a version of the data, and write it in compact form into a scratch folder."""
    paths = {k: config.flat()[k] for k in ("data.responses", "data.q_matrix", "covariance.file")}
    for key, path in paths.items():
        if path and (
            PurePosixPath(path).parts[:1] != ("data",) or ".." in PurePosixPath(path).parts
        ):
            raise InputError(f"{key}={path} must lie under data/, the folder that DVC versions")
    versioning.restore(workspace, data_hash, scratch)
    restored = configure(config, {key: scratch / path for key, path in paths.items() if path})
    findings = Findings()
    try:
        q, design = read_design(restored.data.q_matrix, restored, findings)
        answers = validated(restored.data.responses, q, restored, findings)
        training, held_out = write_shards(answers, scratch / "shards", config.evaluation.holdout)
        findings.stop_on_errors()
    except InputError as error:  # name the files as the user knows them
        raise InputError(str(error).replace(f"{scratch}/", "")) from None
    return Dataset(q, design, training, held_out, findings)


def estimate_covariance(data: Dataset, config: Config, reference: Model | None) -> Decoder:
    share = Share(data.training, len(data.q.items), config.seed)
    if bare := data.q.skills_where(~data.q.loads[share.tally.estimable.numpy()].any(0)):
        raise InputError(f"once persons are held out, too few answers remain for {listed(bare)}")
    return stages.covariance(share, data.design, data.q, config, reference, Ticker())
