"""What a version was made from."""

import hashlib
import json
import platform
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import ml2p
from ml2p.config import Config
from ml2p.pipeline.packaging import library_versions


def code_version() -> str:
    """The release, and a hash of the library's source, which tells edited checkouts apart."""
    root, digest = Path(ml2p.__file__).parent, hashlib.sha256()
    for file in sorted(root.rglob("*.py")):
        if file.relative_to(root).parts[0] not in ("conf", "flows"):  # only a wheel has them here
            digest.update(file.relative_to(root).as_posix().encode() + file.read_bytes())
    return f"{version('ml2p-vae')}+{digest.hexdigest()[:12]}"


@dataclass(frozen=True)
class Lineage:
    data_hash: str
    config: Config

    @property
    def fingerprint(self) -> str:
        """Equal for runs of the same data, settings and code."""
        inputs = f"{self.data_hash} {self.config.model_dump_json()} {code_version()}"
        return hashlib.sha256(inputs.encode()).hexdigest()[:20]

    def tags(self) -> dict[str, str]:
        libraries = library_versions("dvc", "prefect", "ray") | {
            "python": platform.python_version()
        }
        return {
            "fingerprint": self.fingerprint,
            "data_hash": self.data_hash,
            "q_matrix": self.config.data.q_matrix,
            "config": self.config.model_dump_json(),
            "seed": str(self.config.seed),
            "code_version": code_version(),
            "libraries": json.dumps(libraries),
        }
