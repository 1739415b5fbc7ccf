"""A model as MLflow's pyfunc flavour: its signature, its code and its requirements."""

import shutil
import warnings
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import mlflow.pyfunc
from mlflow.models import ModelSignature
from mlflow.models.model import ModelInfo
from mlflow.types import ColSpec, Schema

import ml2p
from ml2p.model import Model
from ml2p.pipeline.store import MODEL_FOLDER

# The package itself travels with the model, so that no index is ever asked for its name.
REQUIREMENTS = (
    "charset-normalizer", "clevercsv", "fsspec", "mlflow", "numpy", "openpyxl", "pandas", "polars",
    "pyarrow", "pydantic", "ruamel.yaml", "safetensors", "torch",
)  # fmt: skip


def library_versions(*others: str) -> dict[str, str]:
    return {name: version(name).partition("+")[0] for name in (*REQUIREMENTS, *others)}


def log_model(model: Model) -> ModelInfo:
    """Log to the active run. There is no input example: it would be some person's answers."""
    with TemporaryDirectory() as scratch, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*An input example was not provided")
        folder, code = Path(scratch, Path(MODEL_FOLDER).name), Path(scratch, "ml2p")
        model.save(folder)
        shutil.copytree(
            Path(ml2p.__file__).parent,
            code,
            ignore=shutil.ignore_patterns("__pycache__", "conf", "flows"),
        )
        return mlflow.pyfunc.log_model(
            name="model",
            loader_module="ml2p.pyfunc",
            data_path=str(folder),
            code_paths=[str(code)],
            signature=_signature(model),
            pip_requirements=[f"{name}=={number}" for name, number in library_versions().items()],
        )


def _signature(model: Model) -> ModelSignature:
    """Of the output alone, so that input reaches ml2p's reader as it was sent. Given input columns,
    MLflow would refuse integer answers, and silently drop any column that is spelt differently."""
    scores = [ColSpec("double", f"{kind}_{s}") for kind in ("theta", "se") for s in model.skills]
    return ModelSignature(
        outputs=Schema([ColSpec("string", "person"), *scores, ColSpec("long", "answered")])
    )
