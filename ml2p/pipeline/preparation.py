"""Validating a version of the data, and writing it in compact form. Large data spreads over Ray."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial, reduce
from itertools import accumulate, groupby
from operator import add
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

from upath import UPath

from ml2p.config import Config, configure
from ml2p.data import tables
from ml2p.data.buckets import BUCKET_BYTES, Buckets
from ml2p.data.compact import Part
from ml2p.data.files import File, locate
from ml2p.data.notes import Notes
from ml2p.data.q_matrix import QMatrix
from ml2p.data.reader import Reader
from ml2p.data.validation import Census
from ml2p.errors import Findings, InputError
from ml2p.fitting import read_design
from ml2p.pipeline.cluster import Cluster
from ml2p.pipeline.shards import Shards, write_shards
from ml2p.pipeline.version_files import VersionFiles
from ml2p.pipeline.workspace import remove
from ml2p.training.design import Design

Written = list[tuple[int, str]]  # see `Buckets.write`


@dataclass(frozen=True)
class Dataset:
    q: QMatrix
    design: Design
    training: Shards
    held_out: Shards
    findings: Findings


def prepare(version: VersionFiles, config: Config, scratch: UPath, cluster: Cluster) -> Dataset:
    findings = Findings()
    q, design = _design(version, config, findings)
    reader = Reader(q.items, config, findings)
    files = locate(_within(config.data.responses, "data.responses"), findings, version)
    files = reader.last(files, config.train.recent_shards)
    outlines, census = list(map(tables.outline, files)), Census(len(q.items))
    size = sum(outline.size for outline in outlines)
    # Rows without ids are numbered in order, so only files that tell their rows can be shared out.
    if size > BUCKET_BYTES and all(reader.has_ids(outline.columns) for outline in outlines):
        job = _Job(q.items, config, files, Buckets(scratch / "rows", size), scratch / "shards")
        shards = _spread(job, outlines, cluster, reader, census)
        remove(scratch / "rows")
    else:
        for file in files:
            version.verify(file.path)
        shards = _write(reader.parts_of(files), census, config, scratch / "shards")
    census.report(q, config, findings)
    findings.stop_on_errors()
    return Dataset(q, design, *shards, findings)


def _within(path: str, key: str) -> str:
    parts = PurePosixPath(path).parts
    if parts[:1] != ("data",) or ".." in parts:
        raise InputError(f"{key}={path} must lie under data/, the folder that DVC versions")
    return "/".join(parts)


def _design(version: VersionFiles, config: Config, findings: Findings) -> tuple[QMatrix, Design]:
    paths = {
        key: path for key in ("data.q_matrix", "covariance.file") if (path := config.flat()[key])
    }
    with TemporaryDirectory() as folder:
        for key, path in paths.items():
            for file in locate(_within(path, key), findings, version):
                version.verify(file.path)
                Path(folder, file.path).parent.mkdir(parents=True, exist_ok=True)
                Path(folder, file.path).write_bytes(version.cat_file(file.path))
        copied = configure(config, {key: Path(folder, path) for key, path in paths.items()})
        try:
            found = read_design(copied.data.q_matrix, copied, findings)
            findings.stop_on_errors()
        except InputError as error:  # name the files as the user knows them
            raise InputError(str(error).replace(f"{folder}/", "")) from None
    return found


def _write(
    parts: Iterable[Part], census: Census, config: Config, folder: UPath, writer: str = ""
) -> tuple[Shards, Shards]:
    answers, items = (census.count(part.answers) for part in parts), len(census.booklets)
    return write_shards(answers, items, folder, config.evaluation.holdout, writer)


@dataclass(frozen=True)
class _Job:
    """The two halves of reading, as tasks. They exchange rows through the scratch folder."""

    items: tuple[str, ...]
    config: Config
    files: list[File]
    buckets: Buckets
    shards: UPath

    def regroup(self, piece: tuple[range, int]) -> tuple[Written, Notes, Findings]:
        (numbers, first_row), reader = piece, Reader(self.items, self.config, Findings())
        for number in numbers:
            self.files[number].system.verify(self.files[number].path)
        written = self.buckets.write(reader.rows(self.files, numbers, first_row), numbers.start)
        return written, reader.notes, reader.findings

    def pack(self, seen: Notes, written: Written) -> tuple[Shards, Shards, Notes, Census]:
        reader, census = Reader(self.items, self.config, Findings()), Census(len(self.items))
        reader.notes.columns |= seen.columns
        parts = reader.packed(self.buckets.read(written))
        shards = _write(parts, census, self.config, self.shards, f"{written[0][0]}-")
        return *shards, reader.notes, census


def _spread(
    job: _Job, outlines: list[tables.Outline], cluster: Cluster, reader: Reader, census: Census
) -> tuple[Shards, Shards]:
    starts = [0, *accumulate(outline.size for outline in outlines)]
    first_rows = [0, *accumulate(outline.rows for outline in outlines)]
    runs = (
        list(run) for _, run in groupby(range(len(outlines)), lambda n: starts[n] // BUCKET_BYTES)
    )
    workers = cluster.workers(starts[-1])
    by_bucket: dict[int, Written] = {}
    pieces = ((range(run[0], run[-1] + 1), first_rows[run[0]]) for run in runs)
    for written, notes, findings in cluster.map(job.regroup, pieces, workers):
        reader.notes.merge(notes)
        reader.findings.merge(findings)
        for bucket, name in written:
            by_bucket.setdefault(bucket, []).append((bucket, name))
    shards = [write_shards([], len(job.items), job.shards, 0)]
    pack = partial(job.pack, Notes(columns=reader.notes.columns))
    in_order = (by_bucket[bucket] for bucket in sorted(by_bucket))
    for training, held_out, notes, counts in cluster.map(pack, in_order, workers):
        shards.append((training, held_out))
        reader.notes.merge(notes)
        census.merge(counts)
    reader.report()
    training, held_out = (reduce(add, kind) for kind in zip(*shards, strict=True))
    return training, held_out
