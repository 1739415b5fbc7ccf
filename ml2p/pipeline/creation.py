"""`ml2p init`: making a workspace."""

import shutil
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ruamel.yaml import YAML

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


def create(root: Path, config: Config, responses: str | None, q_matrix: str | None) -> Findings:
    """Copy the data, or a simulated sample, into a new workspace, and version it."""
    if (responses is None) != (q_matrix is None):
        raise InputError("--responses and --q-matrix go together")
    if taken := [name for name in (CONFIG, "data", "data.dvc") if (root / name).exists()]:
        raise InputError(f"{root} already has {listed(taken)}. Give a new folder")
    with TemporaryDirectory() as sample:
        if responses is None or q_matrix is None:
            simulate(sample, SAMPLE["persons"], SAMPLE["items"], SAMPLE["skills"])
            responses, q_matrix = f"{sample}/responses", f"{sample}/q_matrix.csv"
        findings = validate(responses, q_matrix, config)
        findings.stop_on_errors()
        defaults = Config()
        for file in locate(responses, findings):
            target = root / defaults.data.responses / file.name
            target.parent.mkdir(parents=True, exist_ok=True)
            file.system.get_file(file.path, str(target))
        write_table(read_q_matrix(q_matrix, findings).frame(), root / defaults.data.q_matrix)

    changed = {key: value for key, value in config.flat().items() if value != defaults.flat()[key]}
    changed = {k: v for k, v in changed.items() if k not in ("data.responses", "data.q_matrix")}
    if config.covariance.file:
        changed["covariance.file"] = f"data/covariance{Path(config.covariance.file).suffix}"
        shutil.copyfile(config.covariance.file, root / changed["covariance.file"])
    _write_config(root / CONFIG, changed)
    versioning.start(Workspace(root.resolve()))
    return findings


def _write_config(path: Path, changed: Mapping[str, Any]) -> None:
    yaml = YAML()
    settings = yaml.load(files("ml2p.conf").joinpath("pipeline.yaml").read_text())
    for key, value in changed.items():
        section, _, name = key.rpartition(".")
        (settings.setdefault(section, {}) if section else settings)[name] = value
    path.parent.mkdir(exist_ok=True)
    yaml.dump(settings, path)
