"""Every table of docs/benchmarks.md. It takes about 80 minutes."""

from pathlib import Path
from tempfile import TemporaryDirectory

from common import arguments

import against_peers
import features
import gpu
import interfaces
import pipeline
import scale

PARTS = {
    part.__name__: part
    for part in (
        against_peers.against_peers,
        against_peers.arithmetic,
        interfaces.interfaces,
        interfaces.one_person,
        features.features,
        scale.item_banks,
        scale.many_skills,
        pipeline.two_workers,
        pipeline.ten_million,
        pipeline.overhead,
        gpu.gpu,
    )
}

if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--sets", nargs="+", default=against_peers.SETS, help="for against_peers")
    options = parser.parse_args()
    for name in options.only:
        with TemporaryDirectory() as scratch:
            PARTS[name](options, Path(scratch))
