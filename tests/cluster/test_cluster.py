"""One deployment's story, on the services of infra/compose.yaml. The tests run in order."""

import contextlib
import io
import json
import time
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import requests
import s3fs

import ml2p
from ml2p.data.compact import person_keys
from ml2p.linking import link
from ml2p.pipeline import stored_versions
from ml2p.pipeline.reproduction import difference
from ml2p.pipeline.shards import HOLDOUT_SEED
from ml2p.pipeline.workspace import Workspace
from ml2p.vae.answers import uniform
from support import long, rms, sample, wait_for, z_scores

TRUTH, FIRST, _ = sample(6000, 80, 8, seed=3)
PREFECT, MLFLOW = "http://prefect-server:4200/api", "http://mlflow:5000/api/2.0/mlflow"


def answers(url):
    with contextlib.suppress(requests.ConnectionError):
        return requests.get(url) is not None
    time.sleep(0.3)


@pytest.fixture(scope="module")
def store(services):
    """With every server up."""
    postgres = services.start_postgres()
    for name in "s3", "ray-head":
        services.start(name)
    wait_for(lambda: "ready to accept" in postgres.log.read_text())
    for name in "mlflow", "prefect-server":
        services.start(name)
    wait_for(lambda: "runtime started" in services.processes["ray-head"][0].log.read_text())
    services.start("ray-worker")
    for url in "http://s3:8333", f"{PREFECT}/health", "http://mlflow:5000/health":
        wait_for(lambda url=url: answers(url))
    keys = {
        "key": services.secrets["AWS_ACCESS_KEY_ID"],
        "secret": services.secrets["AWS_SECRET_ACCESS_KEY"],
    }
    return s3fs.S3FileSystem(endpoint_url="http://s3:8333", use_listings_cache=False, **keys)


def prefect(services, path, body=None):
    login = tuple(services.secrets["PREFECT_API_AUTH_STRING"].split(":"))
    method = "GET" if body is None else "POST"
    return requests.request(method, f"{PREFECT}/{path}", json=body, auth=login).json()


def champion(services, store):
    """The version's tags, and its model as it lies in the store."""
    login = "admin", services.secrets["MLFLOW_TRACKING_PASSWORD"]
    url = f"{MLFLOW}/registered-models/alias?name=ml2p&alias=champion"
    version = requests.get(url, auth=login).json()["model_version"]
    logged = version["source"].removeprefix("models:/")
    (folder,) = store.glob(f"ml2p/artifacts/*/models/{logged}/artifacts")
    if not (local := services.folder / logged).exists():
        store.get(folder, str(local), recursive=True)
    tags = {tag["key"]: tag["value"] for tag in version["tags"]}
    return tags | {"version": version["version"]}, local


def trigger(services):
    """Returns a function that gives the name of the state that the run ended in, if it has."""
    deployment = prefect(services, "deployments/name/ml2p/nightly")
    run = prefect(services, f"deployments/{deployment['id']}/create_flow_run", {})

    def ended():
        time.sleep(0.2)
        state = prefect(services, f"flow_runs/{run['id']}")["state"]
        return state["type"] in ("COMPLETED", "FAILED", "CRASHED") and state["name"]

    return ended


def test_the_deployment_makes_a_champion_in_the_store(services, store):
    services.start("prefect-worker")
    FIRST.write_parquet(responses := services.folder / "first.parquet")
    TRUTH.q.frame().write_csv(q := services.folder / "q.csv")
    init = "ml2p", "init", "s3://ml2p/workspace", f"--responses={responses}", f"--q-matrix={q}"
    services.run("prefect-worker", *init)
    wait_for(lambda: prefect(services, "work_pools/ml2p").get("type") == "process")
    services.run("deployment")
    deployment = prefect(services, "deployments/name/ml2p/nightly")
    assert deployment["global_concurrency_limit"]["limit"] == 1
    assert [s["schedule"]["cron"] for s in deployment["schedules"] if s["active"]] == ["0 2 * * *"]
    path = f"deployments/{deployment['id']}/pause_deployment"  # lest it be two o'clock
    prefect(services, path, {})

    assert wait_for(trigger(services)) == "Promoted"
    tags, _ = champion(services, store)
    assert tags["version"] == "1"
    assert tags["data_hash"] in store.read_text("ml2p/workspace/data.dvc")
    assert store.glob("ml2p/artifacts/**/report.html")


def test_the_champion_is_served(services, store):
    services.start("serving")
    model = ml2p.load(champion(services, store)[1] / "data/ml2p-model")
    wait_for(lambda: answers("http://serving:8000/ping"))

    def post(*records):
        return requests.post("http://serving:8000/invocations", json={"dataframe_records": records})

    people = [{"i009": 1, "person": "007", "i002": None, "i001": 0}, {"person": "b", "i002": 1}]
    assert post(*people).json()["predictions"] == model.score(pl.DataFrame(people)).to_dicts()
    for bad, cause in ({"i002": 3}, "'3' at item i002"), ({"x": 1}, "no column is an item"):
        assert (post(bad).status_code, cause in post(bad).text) == (400, True)
    services.kill("serving")


def test_a_new_worker_finds_new_shards_and_outlives_a_ray_node(services, store):
    first = ml2p.load(champion(services, store)[1] / "data/ml2p-model")
    services.kill("prefect-worker")
    services.start("prefect-worker")
    rng, delivered = np.random.default_rng(1), [FIRST]
    for number in 1, 2, 3:
        delivered.append(TRUTH.respond(TRUTH.abilities(300_000, rng), rng, first=number * 10**6))
    # Some of the first persons again, in another file and form: they must still count once.
    for name, shard in enumerate([*delivered[1:], long(FIRST[:500])]):
        shard.write_parquet(content := io.BytesIO())
        store.pipe(f"ml2p/workspace/data/responses/more-{name}.parquet", content.getvalue())

    ended = trigger(services)
    wait_for(lambda: store.glob("ml2p/workspace/.ml2p/runs/*/*/state.safetensors") or ended(), 400)
    node = services.processes["ray-worker"][0].children(recursive=True)
    assert [process for process in node if process.name().startswith("ray::RayTrainW")]
    services.kill("ray-worker")
    assert wait_for(ended, 400) == "Promoted"

    tags, folder = champion(services, store)
    assert (tags["version"], tags["linked_to"], tags["workers"]) == ("2", "1", "1")
    model, everyone = ml2p.load(folder / "data/ml2p-model"), pl.concat(delivered)
    held = uniform(person_keys([p.encode() for p in everyone["person"]]), HOLDOUT_SEED) < 0.1
    alone = ml2p.fit(everyone.filter(~held.numpy()), TRUTH.q.frame())
    assert model.estimate.persons == alone.estimate.persons
    assert rms(z_scores(alone, TRUTH)) < 1.3
    assert difference(link(alone, first), model) < 0.1
    left = store.find("ml2p/workspace/.ml2p/runs", detail=True)  # emptied folders stay a while
    assert not [path for path, info in left.items() if info["type"] == "file"]


def test_folders_that_the_store_keeps_after_their_files_are_no_files(services, store, monkeypatch):
    for name, value in services.environment("prefect-worker").items():
        if name.startswith("AWS_"):
            monkeypatch.setenv(name, value)
    workspace = Workspace.at("s3://ml2p/emptied")
    for folder in ".ml2p/runs/earlier", "data":
        store.pipe(file := f"ml2p/emptied/{folder}/deep/down/file.csv", b"0")
        store.rm(file)
        assert store.isdir(f"ml2p/emptied/{folder}")
    with workspace.checkpoints("next") as checkpoints:
        assert checkpoints.name == "next"
    with pytest.raises(ml2p.InputError, match="holds no file"):
        stored_versions.snapshot(workspace.home)


def test_dvc_itself_reads_the_new_version(services, store):
    clone = services.folder / "clone"
    for name in ".dvc/config", "data.dvc":
        store.get(f"ml2p/workspace/{name}", str(clone / name))
    services.run("prefect-worker", "dvc", "--cd", str(clone), "pull")
    names = {file.name for file in clone.glob("data/responses/*")}
    assert names == {"first.parquet", *(f"more-{number}.parquet" for number in range(4))}
    assert "up to date" in services.run("prefect-worker", "dvc", "--cd", str(clone), "status")


def test_version_1_is_reproduced_from_nothing_but_the_settings(services, store):
    store.rm("ml2p/workspace/data/responses/first.parquet")
    address = f"http://admin:{services.secrets['MLFLOW_TRACKING_PASSWORD']}@mlflow:5000"
    settings = {"MLFLOW_TRACKING_URI": address, "MLFLOW_TRACKING_PASSWORD": ""}
    assert "Reproduced" in services.run("prefect-worker", "ml2p", "reproduce", "1", **settings)


@pytest.mark.parametrize(
    "url",
    [
        f"{MLFLOW}/registered-models/search",
        f"{PREFECT}/work_pools/ml2p",
        "http://127.0.0.1:8265/api/jobs/",
        "http://s3:8333/ml2p/workspace/data.dvc",
    ],
)
def test_no_service_answers_without_its_password(url, services, store):
    assert requests.get(url).status_code in (401, 403)


def test_no_secret_is_recorded_and_nothing_called_out(services, store):
    recorded = services.logs() | {
        "runs": json.dumps(prefect(services, "logs/filter", {})),
        "tags": json.dumps(champion(services, store)[0]),
        "artifacts": str(store.cat(store.find("ml2p/artifacts"))),
    }
    shown = {
        (name, place)
        for name, secret in services.secrets.items()
        for place, text in recorded.items()
        if secret[-40:] in text
    }
    assert shown <= {("AWS_ACCESS_KEY_ID", "s3-0")}  # the store logs its user's name
    names, counts = (line.split() for line in Path("/proc/net/snmp").read_text().splitlines()[:2])
    assert counts[names.index("OutNoRoutes")] == "0"
