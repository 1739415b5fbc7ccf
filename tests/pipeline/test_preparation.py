"""Reading in pieces. tests/cluster runs the same on Ray."""

from functools import reduce

import polars as pl
import pytest
import torch

import ml2p
from ml2p.config import configure
from ml2p.evaluation.summary import assess
from ml2p.evaluation.sums import Sums
from ml2p.pipeline import versioning
from ml2p.pipeline.cluster import Cluster
from ml2p.pipeline.creation import create
from ml2p.pipeline.preparation import prepare
from ml2p.pipeline.workspace import Workspace
from support import long, sample, with_missing

CONFIG = configure({"data": {"repeats": "last", "weight": "w", "group": "g"}})


class InProcess(Cluster):
    pieces = 0

    def map(self, function, pieces, workers):
        for piece in pieces:
            self.pieces += 1
            yield function(piece)


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """Wide and long shards that share persons, with repeats, a stray column and two booklets."""
    folder, (truth, responses, _) = tmp_path_factory.mktemp("pieces"), sample(3000, 24, 2)
    responses = with_missing(responses, 0.2)
    early = pl.int_range(pl.len()) < 1500
    responses = responses.with_columns(
        pl.when(early == (n < 12)).then(item) for n, item in enumerate(truth.q.items)
    )
    about = responses.select("person", w=pl.int_range(pl.len()) % 3, g=pl.int_range(pl.len()) % 2)
    changed = long(responses[:300]).with_columns(response=1 - pl.col("response"), stray=1)
    shards = [responses[:900], changed, long(responses[800:2000]), responses[2000:]]
    (folder / "r").mkdir()
    for number, shard in enumerate(shards):
        shard.join(about, "person").write_parquet(folder / f"r/{number}.parquet")
    truth.q.frame().write_csv(folder / "q.csv")
    create(folder / "w", CONFIG, str(folder / "r"), str(folder / "q.csv"))
    return Workspace.at(folder / "w")


def prepared(workspace, cluster, name):
    version = versioning.files(workspace, versioning.snapshot(workspace))
    return prepare(version, CONFIG, workspace.home.parent / name, cluster)


def persons(shards):
    wide = [part.widened(24) for part in shards]
    rows = (torch.column_stack([p.keys, p.weights, p.groups, p.values]).tolist() for p in wide)
    return sorted(row for part in rows for row in part)


def test_pieces_give_what_one_reader_gives(workspace, monkeypatch):
    whole = prepared(workspace, cluster := InProcess(CONFIG.train), "whole")
    assert cluster.pieces == 0
    for module in "pipeline.preparation", "data.buckets":
        monkeypatch.setattr(f"ml2p.{module}.BUCKET_BYTES", 60_000)
    pieces = prepared(workspace, cluster, "pieces")
    assert cluster.pieces > 10
    for found in "2 booklets", "conflicting", "identical", "stray":
        assert found in str(whole.findings)
    assert str(pieces.findings) == str(whole.findings)
    assert persons(pieces.training) == persons(whole.training)
    assert persons(pieces.held_out) == persons(whole.held_out)
    assert pieces.training.tally.table.equal(whole.training.tally.table)


def test_the_sums_of_pieces_give_one_evaluation(workspace):
    data = prepared(workspace, InProcess(CONFIG.train), "sums")
    model = ml2p.fit(workspace.root / "data/responses", data.q.frame(), CONFIG)

    def evaluation(pieces):
        parts = [Sums(model, torch.device("cpu")) for _ in range(pieces)]
        for sums, shards in zip(parts, data.training.split(pieces), strict=True):
            sums.add(shards, fitted=True, predict=True)
        return assess(model, reduce(Sums.merge, parts), data.findings)

    one, three = evaluation(1), evaluation(3)
    assert three.metrics == pytest.approx(one.metrics, rel=1e-5)
    assert three.fairness.groups["mean"].to_list() == pytest.approx(
        one.fairness.groups["mean"].to_list(), abs=1e-3
    )
