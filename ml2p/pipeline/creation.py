"""`ml2p init`: making a workspace."""

import shutil
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO

from ruamel.yaml import YAML
from upath import UPath

from ml2p.config import Config
from ml2p.data.files import locate
from ml2p.data.q_matrix import read_q_matrix
from ml2p.errors import Findings, InputError, listed
from ml2p.fitting import validate
from ml2p.outputs import write_table
from ml2p.pipeline import versioning
from ml2p.pipeline.workspace import CONFIG, Workspace
from ml2p.simulation import simulate

SAMPLE = {"persons": 4000, "items": 30, "skills": 3}


def create(
    location: str | Path, config: Config, responses: str | None, q_matrix: str | None
) -> Findings:
    """Copy the data, or a simulated sample, into a new workspace, and version it."""
    if (responses is None) != (q_matrix is None):
        raise InputError("--responses and --q-matrix go together")
    workspace, defaults = Workspace.at(location), Config()
    home = workspace.home
    if taken := [name for name in (CONFIG, "data", "data.dvc") if (home / name).exists()]:
        raise InputError(f"{location} already has {listed(taken)}. Give a new folder")
    with TemporaryDirectory() as sample:
        if responses is None or q_matrix is None:
            simulate(sample, SAMPLE["persons"], SAMPLE["items"], SAMPLE["skills"])
            responses, q_matrix = f"{sample}/responses", f"{sample}/q_matrix.csv"
        findings = validate(responses, q_matrix, config)
        findings.stop_on_errors()
        for file in locate(responses, findings):
            with file.open() as source, _new(home / defaults.data.responses / file.name) as target:
                shutil.copyfileobj(source, target)
        write_table(read_q_matrix(q_matrix, findings).frame(), table := Path(sample, "q.csv"))
        with _new(home / defaults.data.q_matrix) as target:
            target.write(table.read_bytes())

    changed = {key: value for key, value in config.flat().items() if value != defaults.flat()[key]}
    changed = {k: v for k, v in changed.items() if k not in ("data.responses", "data.q_matrix")}
    if config.covariance.file:
        changed["covariance.file"] = f"data/covariance{Path(config.covariance.file).suffix}"
        (home / changed["covariance.file"]).write_bytes(Path(config.covariance.file).read_bytes())
    _write_config(home / CONFIG, changed)
    versioning.start(workspace)
    return findings


def _new(path: UPath) -> BinaryIO:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.open("wb")


def _write_config(path: UPath, changed: Mapping[str, Any]) -> None:
    yaml = YAML()
    settings = yaml.load(files("ml2p.conf").joinpath("pipeline.yaml").read_text())
    for key, value in changed.items():
        section, _, name = key.rpartition(".")
        (settings.setdefault(section, {}) if section else settings)[name] = value
    with _new(path) as stream:
        yaml.dump(settings, stream)
