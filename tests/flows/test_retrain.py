"""One workspace's story on the real Prefect, Ray, MLflow and DVC. The tests run in order."""

import contextlib
import ipaddress
import json
import os
import signal
import socket
import sqlite3
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import polars as pl
import psutil
import pytest
import requests
from mlflow import MlflowClient

import ml2p
from support import ML2P, command, long, sample, thetas, wait_for

TRUTH, FIRST, _ = sample(4000, 30, 3)  # what `ml2p init` simulates


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    folder = tmp_path_factory.mktemp("story") / "a workspace"
    command(folder.parent, "init", folder.name, "--set", "train.workers=2")
    return folder


def client(workspace):
    return MlflowClient(uri := f"sqlite:///{workspace}/.ml2p/mlflow/mlflow.db", uri)


def aliases(workspace):
    return {
        name: int(n) for name, n in client(workspace).get_registered_model("ml2p").aliases.items()
    }


def prefect_rows(workspace, query):
    with contextlib.closing(sqlite3.connect(workspace / ".ml2p/prefect/prefect.db")) as database:
        return database.execute(query).fetchall()


def deliver(workspace, name, seed, persons=2000, change=lambda frame: frame):
    rng = np.random.default_rng(seed)
    responses = TRUTH.respond(TRUTH.abilities(persons, rng) + 0.3, rng, first=seed * 100_000)
    change(responses).write_parquet(workspace / "data/responses" / name)


def run(workspace, *arguments):
    return json.loads(command(workspace, "run", "--json", *arguments).stdout)


def start(workspace, *arguments):
    """A command in the background. It and all its descendants carry a mark."""
    env = os.environ | {"STORY": str(workspace)}
    with (workspace.parent / "log").open("w") as log:
        return psutil.Popen(
            [ML2P, *arguments],
            cwd=workspace,
            env=env,
            stdout=subprocess.PIPE,
            stderr=log,
            start_new_session=True,
        )


def log(workspace):
    return (workspace.parent / "log").read_text()


def family(workspace):
    """The live processes that `start` led to, orphans included. Ray hides its workers' mark."""
    found = set()
    for process in psutil.process_iter(["environ", "cwd"]):
        marked = (process.info["environ"] or {}).get("STORY") == str(workspace)
        if marked or (process.info["cwd"] or "").startswith(str(workspace)):
            with contextlib.suppress(psutil.Error):
                found |= {process, *process.children(recursive=True)}
    return found


def test_a_first_run_makes_a_champion_on_loopback_alone(workspace):
    remote = workspace.parent / "remote"
    remote.write_text("a file where a folder should be, until the push has failed once")
    with (workspace / ".dvc/config").open("a") as config:
        config.write(f"    remote = store\n['remote \"store\"']\n    url = {remote}\n")
    process, addresses = start(workspace, "run", "--json"), set()
    while process.poll() is None:
        if log(workspace).count("... register") > 1 and remote.is_file():
            remote.unlink()
        pids = {p.pid for p in family(workspace)}
        addresses |= {
            a.ip for c in psutil.net_connections() if c.pid in pids for a in (c.laddr, c.raddr) if a
        }
        time.sleep(0.3)
    assert process.returncode == 0, log(workspace)
    assert addresses
    assert [
        a for a in addresses if not ipaddress.ip_address(a.removeprefix("::ffff:")).is_loopback
    ] == []
    wait_for(lambda: not family(workspace), seconds=5)

    outcome = json.loads(process.stdout.read())
    assert (outcome["version"], outcome["promoted"], outcome["skipped"]) == (1, True, False)
    assert list(remote.rglob(outcome["data_hash"][2:]))
    assert outcome["data_hash"] in (workspace / "data.dvc").read_text()
    assert aliases(workspace) == {"champion": 1, "challenger": 1}
    tasks = {
        name.rpartition("-")[0] for (name,) in prefect_rows(workspace, "select name from task_run")
    }
    assert {"snapshot", "validate", "estimate_covariance", "train", "evaluate", "register"} <= tasks
    assert "Version 1 is the champion" in prefect_rows(workspace, "select data from artifact")[0][0]


def test_the_version_has_its_lineage_and_nothing_about_any_person(workspace):
    version = client(workspace).get_model_version("ml2p", "1")
    data = client(workspace).get_run(version.run_id).data
    assert {"data_hash", "config", "seed", "code_version", "libraries", "q_matrix"} <= set(
        version.tags
    )
    assert (version.tags["workers"], data.params["train.workers"]) == ("2", "2")
    assert 300 < data.metrics["holdout_persons"] < 500
    assert data.metrics["distance"] < 0.1
    files = [file for file in (workspace / ".ml2p/mlflow").rglob("*") if file.is_file()]
    assert {"items.csv", "correlation.csv", "q_matrix.csv", "report.html", "findings.txt"} <= {
        f.name for f in files
    }
    assert not [f for f in files if b"p000" in f.read_bytes() or f.suffix == ".pkl"]


PREDICT = """
import sys, mlflow, pandas
model = mlflow.pyfunc.load_model("models:/ml2p@champion")
assert "theta_s01" in model.metadata.signature.outputs.input_names()
for name in sys.argv[1:]:
    model.predict(pandas.read_parquet(name)).to_parquet(name)
"""


def test_another_process_gets_the_librarys_scores(workspace, tmp_path):
    inputs = {
        "wide": FIRST[:50],
        "long": long(FIRST[:50]),
        "some": FIRST[:50].select("i009", "i002"),
    }
    for name, frame in inputs.items():
        frame.write_parquet(tmp_path / name)
    env = os.environ | {
        "MLFLOW_TRACKING_URI": client(workspace).tracking_uri,
        "MLFLOW_ALLOW_PICKLE_DESERIALIZATION": "false",
    }
    subprocess.run([sys.executable, "-c", PREDICT, *inputs], cwd=tmp_path, env=env, check=True)
    (folder,) = workspace.glob(".ml2p/mlflow/**/ml2p-model")
    for name, frame in inputs.items():
        assert pl.read_parquet(tmp_path / name).equals(ml2p.load(folder).score(frame))
    everyone = ml2p.fit(FIRST, TRUTH.q.frame()).score(FIRST[:50])  # with the held-out tenth
    assert thetas(pl.read_parquet(tmp_path / "wide")) == pytest.approx(thetas(everyone), abs=0.1)


def test_the_champion_is_served_over_http(workspace):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    path = f"{Path(ML2P).parent}:{os.environ['PATH']}"
    env = os.environ | {"MLFLOW_TRACKING_URI": client(workspace).tracking_uri, "PATH": path}
    serve = f"mlflow models serve -m models:/ml2p@champion --env-manager local --port {port}"
    server = subprocess.Popen(serve.split(), env=env, start_new_session=True)

    def post(*records):
        with contextlib.suppress(requests.ConnectionError):
            return [
                requests.post(
                    f"http://127.0.0.1:{port}/invocations", json={"dataframe_records": records}
                )
            ]

    try:
        (good,) = wait_for(lambda: post({"person": "007", "i002": 1, "i001": None}))
        (bad,) = post({"person": "007", "i002": 3})
    finally:
        os.killpg(server.pid, signal.SIGTERM)
        server.wait()
    (folder,) = workspace.glob(".ml2p/mlflow/**/ml2p-model")
    assert (
        good.json()["predictions"]
        == ml2p.load(folder).score(pl.DataFrame({"person": "007", "i002": 1})).to_dicts()
    )
    assert (bad.status_code, "at item i002" in bad.text) == (400, True)


def test_unchanged_inputs_are_skipped_and_bad_ones_stop_the_run(workspace):
    outcome = run(workspace)
    assert (outcome["version"], outcome["promoted"], outcome["skipped"]) == (1, False, True)
    deliver(workspace, "bad.parquet", 9, change=lambda frame: frame.with_columns(i007=2))
    done = command(workspace, "run", check=False)
    (workspace / "data/responses/bad.parquet").unlink()
    assert done.returncode == 1
    assert "bad.parquet: values that are neither 0, 1 nor missing: '2' at item i007" in done.stderr
    assert "Traceback" not in done.stderr
    assert done.stderr.count("... validate") == 1
    assert aliases(workspace) == {"champion": 1, "challenger": 1}


@pytest.mark.parametrize(
    "stage",
    ["snapshot", "validate", "estimate covariance", "Ctrl-C", "train", "evaluate", "register"],
)
def test_a_killed_run_leaves_the_champion_and_no_process(workspace, stage):
    if not (workspace / "data/responses/more.parquet").exists():
        deliver(workspace, "more.parquet", 1, change=long)
    process = start(workspace, "run")
    if stage in ("Ctrl-C", "train"):
        wait_for(
            lambda: any(
                p.info["name"].startswith("ray::Train")
                for p in psutil.process_iter(["name"])
                if p in process.children(True)
            )
        )
    elif stage == "register":  # between logging the run and making it a version
        wait_for(
            lambda: len(list(workspace.glob(".ml2p/mlflow/artifacts/*/artifacts/items.csv"))) > 1
        )
    else:
        wait_for(lambda: f"... {stage}" in log(workspace))
    if stage == "Ctrl-C":
        everyone = family(workspace)
        os.killpg(process.pid, signal.SIGINT)
    else:
        process.suspend()  # so that it stays in this stage while its processes are listed
        everyone = family(workspace)
        process.kill()
    assert process.wait(60) != 0
    if stage == "train":  # after a SIGKILL, Ray's two agents take a minute or more to notice
        for agent in everyone:
            with contextlib.suppress(psutil.NoSuchProcess):
                if agent.name().startswith(("ray::DashboardA", "ray::RuntimeEnv")):
                    agent.kill()
    wait_for(lambda: not family(workspace) and not any(alive(p) for p in everyone), seconds=60)
    assert aliases(workspace) == {"champion": 1, "challenger": 1}
    assert len(client(workspace).search_model_versions()) == 1
    folder = Path(
        client(workspace)
        .get_model_version_download_uri("ml2p", "1")
        .removeprefix("file://")
        .replace("%20", " ")
    )
    assert ml2p.load(folder / "data/ml2p-model").converged


def alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE


def test_more_data_is_promoted_once_though_two_runs_overlap(workspace):
    runs = [start(workspace, "run", "--json") for _ in range(2)]
    outcomes = [json.loads(process.communicate(timeout=300)[0]) for process in runs]
    assert sorted((o["version"], o["promoted"], o["skipped"]) for o in outcomes) == [
        (2, False, True),
        (2, True, False),
    ]
    assert client(workspace).get_model_version("ml2p", "2").tags["linked_to"] == "1"
    assert sorted(r.info.status for r in client(workspace).search_runs(["1"])) == [
        "FINISHED",
        "FINISHED",
        "KILLED",
    ]


def test_a_schedule_fires_and_a_shard_with_shuffled_columns_is_held(workspace):
    names = dict(
        zip(TRUTH.q.items, np.random.default_rng(0).permutation(TRUTH.q.items), strict=True)
    )
    deliver(workspace, "shuffled.parquet", 2, change=lambda frame: frame.rename(names))
    process = start(workspace, "schedule", "--cron", "* * * * * */10", "--set", "model.encoder=mlp")
    try:
        held = "select 1 from events where event = 'ml2p.version.held'"
        wait_for(
            lambda: time.sleep(1) or prefect_rows(workspace, held) or process.poll() is not None
        )
        assert process.poll() is None, log(workspace)
        wait_for(
            lambda: prefect_rows(
                workspace, "select 1 from flow_run where state_name = 'Held' and auto_scheduled"
            )
        )
    finally:
        os.killpg(process.pid, signal.SIGINT)
        process.wait(90)
    wait_for(lambda: not family(workspace), seconds=30)
    assert aliases(workspace) == {"champion": 2, "challenger": 3}
    assert "held (failed: drift" in command(workspace, "versions").stdout.splitlines()[-1]
    version = client(workspace).get_model_version("ml2p", "3")
    assert len(client(workspace).get_metric_history(version.run_id, "loss")) > 5


def test_a_rollback_is_not_undone(workspace):
    (workspace / "data/responses/shuffled.parquet").unlink()
    command(workspace, "rollback", "--reason", "a drill")
    assert run(workspace)["skipped"]
    assert aliases(workspace)["champion"] == 1


def test_version_1_is_reproduced_after_its_shard_is_gone(workspace):
    (workspace / "data/responses/part-0.parquet").unlink()
    before = sorted(workspace.glob("data/**/*")), (workspace / "data.dvc").read_text()
    assert command(workspace, "reproduce", "1").stdout.startswith("Reproduced")
    assert (sorted(workspace.glob("data/**/*")), (workspace / "data.dvc").read_text()) == before
