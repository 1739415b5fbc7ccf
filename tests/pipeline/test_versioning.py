import shutil

import pytest

from ml2p import InputError
from ml2p.config import Config, configure
from ml2p.pipeline import steps, versioning
from ml2p.pipeline.creation import create
from ml2p.pipeline.workspace import Workspace
from support import long


@pytest.fixture
def workspace(tmp_path):
    create(tmp_path / "workspace", Config(), None, None)
    return Workspace(tmp_path / "workspace")


def test_a_version_is_restored_from_the_remote_after_its_files_are_gone(workspace, tmp_path):
    with (workspace.root / ".dvc/config").open("a") as config:
        config.write(f"    remote = store\n['remote \"store\"']\n    url = {tmp_path / 'remote'}\n")
    shard = workspace.root / "data/responses/part-0.parquet"
    first, content = versioning.snapshot(workspace), shard.read_bytes()
    versioning.push(workspace, first)
    shard.write_bytes(b"edited")
    assert versioning.snapshot(workspace) != first
    shutil.rmtree(workspace.root / ".dvc/cache")
    versioning.restore(workspace, first, tmp_path / "then")
    assert (tmp_path / "then/data/responses/part-0.parquet").read_bytes() == content
    assert shard.read_bytes() == b"edited"


def test_a_shard_that_lands_after_the_snapshot_waits(workspace, tmp_path):
    data_hash = versioning.snapshot(workspace)
    (workspace.root / "data/responses/late.csv").write_text("person,i001\nlate,1\n")
    data = steps.prepare(workspace, data_hash, Config(), tmp_path / "scratch")
    assert sum(map(len, data.training)) + sum(map(len, data.held_out)) == 4000
    with pytest.raises(InputError, match="must lie under data/"):
        steps.prepare(workspace, data_hash, configure({"data.q_matrix": "../q.csv"}), tmp_path)


def test_init_takes_users_files_and_settings(small, tmp_path):
    truth, responses, _ = small
    long(responses).rename({"person": "pupil"}).write_csv(tmp_path / "r.csv", separator=";")
    truth.q.frame().write_parquet(tmp_path / "q.parquet")
    files = str(tmp_path / "r.csv"), str(tmp_path / "q.parquet")
    with pytest.raises(InputError, match=r"data\.person"):
        create(tmp_path / "w", Config(), *files)
    assert not (tmp_path / "w").exists()
    create(tmp_path / "w", configure({"data.person": "pupil"}), *files)
    workspace = Workspace(tmp_path / "w")
    data = steps.prepare(
        workspace, versioning.snapshot(workspace), configure(workspace.config), tmp_path / "scratch"
    )
    assert data.q.items == truth.q.items
    with pytest.raises(InputError, match="already has"):
        create(tmp_path / "w", Config(), None, None)
