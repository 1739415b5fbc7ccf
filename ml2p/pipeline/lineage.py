"""What a version was made from."""

import hashlib
import json
import platform
from dataclasses import dataclass

from ml2p.config import Config
from ml2p.pipeline.code import code_version
from ml2p.pipeline.packaging import library_versions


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
