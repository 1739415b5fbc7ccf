"""The model folder: JSON and safetensors, with a format version and no pickle."""

import json
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

import torch
from safetensors import SafetensorError
from safetensors.torch import load as load_tensors
from safetensors.torch import save as save_tensors
from torch import Tensor

from ml2p.config import configure
from ml2p.data.q_matrix import QMatrix
from ml2p.errors import InputError
from ml2p.model import Link, Model
from ml2p.outputs import Folder, write_table
from ml2p.training.progress import Convergence, Estimate
from ml2p.training.tally import Tally
from ml2p.vae.decoder import Decoder
from ml2p.vae.mlp import Network, Shape

FORMAT = 2  # 2 added `crossed`, and decoders with `guessing` or `steps`
TABLES = ("items", "correlation", "correlation_se", "population", "q_matrix")
FOLDER = Folder("model.json", ["parameters.safetensors", *(f"{name}.csv" for name in TABLES)])

Record = TypeVar("Record", Decoder, Link)


def save(model: Model, folder: str | PathLike[str]) -> None:
    estimate, network = model.estimate, model.estimate.network
    tensors = {
        "q": torch.tensor(model.q.loads),
        "tally": estimate.tally.table,
        "ab": estimate.ab,
        "crossed": estimate.crossed,
    }
    for group, record in {
        "decoder": estimate.decoder,
        "errors": estimate.errors,
        "link": model.link,
    }.items():
        named = asdict(record) if record else {}
        tensors |= {f"{group}/{name}": x for name, x in named.items() if x is not None}
    if network:
        tensors |= network.state_dict(prefix="network/")
    description = {
        "format": FORMAT,
        "items": model.q.items,
        "skills": model.skills,
        "persons": estimate.persons,
        "convergence": asdict(estimate.convergence),
        "warnings": model.warnings,
        "network": network and network.shape._asdict(),
        "config": model.config.model_dump(mode="json"),
    }
    with FOLDER.replacing(folder) as new:
        (new / "model.json").write_text(json.dumps(description, indent=1))
        separate = {name: x.contiguous().clone() for name, x in tensors.items()}
        (new / "parameters.safetensors").write_bytes(save_tensors(separate))
        for name in TABLES:
            write_table(getattr(model, name), new / f"{name}.csv")


def load(location: str | PathLike[str]) -> Model:
    """Open a model from its folder, or from an MLflow URI such as `models:/ml2p@champion`."""
    if str(location).startswith(("models:/", "runs:/")):
        from ml2p.pipeline.store import download

        with download(str(location)) as folder:
            return load(folder)
    folder = Path(location)
    if not (folder / "model.json").is_file():
        raise InputError(f"{folder} is not a model folder: it has no model.json")
    try:
        saved = json.loads((folder / "model.json").read_bytes())
        if saved["format"] > FORMAT:
            raise InputError(
                f"{folder} was saved by a newer ml2p (format {saved['format']}). Upgrade"
            )
        return _model(saved, load_tensors((folder / "parameters.safetensors").read_bytes()))
    except (json.JSONDecodeError, KeyError, TypeError, SafetensorError, FileNotFoundError) as error:
        raise InputError(f"{folder} is damaged: {error!r}") from None


def _model(saved: dict[str, Any], tensors: dict[str, Tensor]) -> Model:
    def record(kind: type[Record], group: str) -> Record:
        names = (name for name in tensors if name.startswith(f"{group}/"))
        return kind(**{name.removeprefix(f"{group}/"): tensors[name] for name in names})

    if saved["format"] == 1:
        tensors["crossed"] = tensors["ab"].new_zeros(
            len(saved["items"]), len(saved["skills"]) + 1, 0
        )

    network = None
    if saved["network"]:
        network = Network(Shape(**saved["network"])).requires_grad_(False)
        network.patterns = tensors["network/patterns"]
        network.load_state_dict({name: tensors[f"network/{name}"] for name in network.state_dict()})
    convergence = Convergence(
        **saved["convergence"] | {"curve": tuple(saved["convergence"]["curve"])}
    )
    estimate = Estimate(
        record(Decoder, "decoder"), record(Decoder, "errors"), tensors["ab"], tensors["crossed"],
        convergence, saved["persons"], Tally(tensors["tally"]), network,
    )  # fmt: skip
    q = QMatrix(tuple(saved["items"]), tuple(saved["skills"]), tensors["q"].numpy())
    link = record(Link, "link") if "link/mean" in tensors else None
    return Model(q, estimate, configure(saved["config"]), link)
