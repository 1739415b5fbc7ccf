import shutil

import pytest

from ml2p import InputError
from ml2p.config import Config, configure
from ml2p.pipeline import versioning
from ml2p.pipeline.cluster import Cluster
from ml2p.pipeline.creation import create
from ml2p.pipeline.preparation import prepare
from ml2p.pipeline.version_files import TornFileError
from ml2p.pipeline.workspace import Workspace
from support import long


@pytest.fixture
def workspace(tmp_path):
    create(tmp_path / "workspace", Config(), None, None)
    return Workspace.at(tmp_path / "workspace")


def prepared(workspace, data_hash, config):
    version, scratch = versioning.files(workspace, data_hash), workspace.home.parent / "scratch"
    return prepare(version, config, scratch, Cluster(config.train))


def test_a_torn_object_stops_one_run_and_is_added_again(workspace):
    data_hash = versioning.snapshot(workspace)
    largest = max(workspace.root.glob(".dvc/cache/files/md5/*/*"), key=lambda f: f.stat().st_size)
    largest.chmod(0o644)
    largest.write_bytes(largest.read_bytes()[:-1] + b"?")
    with pytest.raises(TornFileError, match=r"part-0\.parquet"):
        prepared(workspace, data_hash, Config())
    assert prepared(workspace, versioning.snapshot(workspace), Config()).training.size


def test_a_version_is_restored_from_the_remote_after_its_files_are_gone(workspace, tmp_path):
    with (workspace.root / ".dvc/config").open("a") as config:
        config.write(f"    remote = store\n['remote \"store\"']\n    url = {tmp_path / 'remote'}\n")
    shard = workspace.root / "data/responses/part-0.parquet"
    first, content = versioning.snapshot(workspace), shard.read_bytes()
    versioning.push(workspace, first)
    shard.write_bytes(b"edited")
    assert versioning.snapshot(workspace) != first
    shutil.rmtree(workspace.root / ".dvc/cache")
    assert versioning.files(workspace, first).cat_file("data/responses/part-0.parquet") == content
    assert shard.read_bytes() == b"edited"


def test_a_shard_that_lands_after_the_snapshot_waits(workspace, tmp_path):
    data_hash = versioning.snapshot(workspace)
    (workspace.root / "data/responses/late.csv").write_text("person,i001\nlate,1\n")
    data = prepared(workspace, data_hash, Config())
    assert sum(map(len, data.training)) + sum(map(len, data.held_out)) == 4000
    with pytest.raises(InputError, match="must lie under data/"):
        prepared(workspace, data_hash, configure({"data.q_matrix": "../q.csv"}))


def test_init_takes_users_files_and_settings(small, tmp_path):
    truth, responses, _ = small
    long(responses).rename({"person": "pupil"}).write_csv(tmp_path / "r.csv", separator=";")
    truth.q.frame().write_parquet(tmp_path / "q.parquet")
    files = str(tmp_path / "r.csv"), str(tmp_path / "q.parquet")
    with pytest.raises(InputError, match=r"data\.person"):
        create(tmp_path / "w", Config(), *files)
    assert not (tmp_path / "w").exists()
    create(tmp_path / "w", configure({"data.person": "pupil"}), *files)
    workspace = Workspace.at(tmp_path / "w")
    data = prepared(workspace, versioning.snapshot(workspace), configure(workspace.settings()))
    assert data.q.items == truth.q.items
    with pytest.raises(InputError, match="already has"):
        create(tmp_path / "w", Config(), None, None)
