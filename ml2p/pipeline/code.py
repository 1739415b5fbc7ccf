"""Which ml2p this is."""

import hashlib
from importlib.metadata import version
from pathlib import Path

import ml2p


def code_version() -> str:
    """The release, and a hash of the library's source, which tells edited checkouts apart."""
    root, digest = Path(ml2p.__file__).parent, hashlib.sha256()
    for file in sorted(root.rglob("*.py")):
        if file.relative_to(root).parts[0] not in ("conf", "flows"):  # only a wheel has them here
            digest.update(file.relative_to(root).as_posix().encode() + file.read_bytes())
    return f"{version('ml2p-vae')}+{digest.hexdigest()[:12]}"
