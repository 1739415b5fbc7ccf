import copy
import os
import pickle
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import psutil
import pytest
import torch
import torch.distributed as dist
from upath import UPath

import ml2p
from ml2p.config import Config, configure
from ml2p.data.validation import Census, validated
from ml2p.errors import Findings
from ml2p.fitting import read_design
from ml2p.pipeline.reproduction import difference
from ml2p.pipeline.shards import Shards, write_shards
from ml2p.pipeline.workers import RayTeam
from ml2p.stages import covariance, train
from ml2p.training.adam import Recipe, new_autoencoder
from ml2p.training.design import Design
from ml2p.training.progress import silent
from ml2p.training.share import Share
from ml2p.vae.decoder import Decoder
from support import answers_of, sample, wait_for

TESTS = str(Path(__file__).parents[1])


class Work(NamedTuple):
    shards: Shards
    design: Design
    start: Decoder
    config: Config


def job_for(folder, persons, config):
    truth, responses, _ = sample(persons, 24, 3)
    config, findings = configure(config), Findings()
    q, design = read_design(truth.q.frame(), config, findings)
    answers = validated(responses, q, config, findings, Census(24))
    shards, _ = write_shards(answers, 24, UPath(folder / "shards"), 0.1)
    start = covariance(Share(shards, shards.tally), design, q, config, None, silent)
    return q, Work(shards, design, start, config)


def alone(job):
    return train(Share(job.shards, job.shards.tally), *job[1:], silent)


def in_two_processes(folder, function, *arguments):
    """What a function of this module returns on each of two ranks of a process group."""
    (folder / "call").write_bytes(pickle.dumps((function.__name__, arguments)))
    env = os.environ | {"PYTHONPATH": TESTS, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    ranks = [
        subprocess.Popen([sys.executable, __file__, folder, str(r)], env=env) for r in range(2)
    ]
    assert [rank.wait(200) for rank in ranks] == [0, 0]
    return [pickle.loads((folder / f"result{rank}").read_bytes()) for rank in range(2)]


def train_as_team(shards, *rest):
    share = Share(shards.split(2)[dist.get_rank()], shards.tally, team=RayTeam())
    return train(share, *rest, silent)


def gradient_as_team(model, sign, noise):
    rows, team = [slice(0, 7), slice(7, None)][dist.get_rank()], RayTeam()
    parallel = team.parallel(model)
    (parallel(sign[rows], noise[rows]) * team.size / len(sign)).backward()
    return [parameter.grad for parameter in model.parameters()]


def test_who_is_held_out_depends_on_the_id_alone(tmp_path):
    _, responses, _ = sample(3000)
    answers = answers_of(responses)
    held = [
        {
            int(key)
            for part in write_shards(parts, 12, UPath(tmp_path / name), 0.1)[1]
            for key in part.keys
        }
        for name, parts in {"all": [answers], "some": [answers[2000:], answers[1000:2000]]}.items()
    ]
    assert 250 < len(held[0]) < 350
    assert held[1] == held[0] & set(answers.keys[1000:].tolist())


@pytest.mark.parametrize("workers", [1, 2, 5])
def test_each_shard_goes_to_one_worker(workers):
    shares = Shards(None, {"a": 900, "b": 5, "c": 70}, None).split(workers)
    assert sorted(name for share in shares for name in share.sizes) == ["a", "b", "c"]
    assert max(share.size for share in shares) == (975 if workers == 1 else 900)


@pytest.mark.parametrize("encoder", ["tied", "mlp"])
def test_fewer_shards_than_workers_lose_no_person(encoder, tmp_path):
    q, job = job_for(tmp_path, 3000, {"model.encoder": encoder, "train.epochs": 5})
    job = job._replace(shards=job.shards.split(2)[0])
    assert len(job.shards.sizes) == 1
    expected = alone(job)
    for estimate in in_two_processes(tmp_path, train_as_team, *job):
        assert estimate.persons == expected.persons
        assert difference(*(ml2p.Model(q, e, job.config) for e in (expected, estimate))) < 0.01


def test_two_workers_averaged_gradient_is_one_workers(tmp_path):
    _, job = job_for(tmp_path, 500, {})
    model = new_autoencoder(
        Share(job.shards, job.shards.tally),
        job.design,
        job.start,
        Recipe(None, ["sigmoid"], 1, 0.1, 20, 1, 1),
    )
    sign, noise = next(iter(job.shards))[:20].signs().float(), torch.randn(20, 1, 3)
    both = in_two_processes(tmp_path, gradient_as_team, copy.deepcopy(model), sign, noise)
    (model(sign, noise) / 20).backward()
    for gradients in both:
        torch.testing.assert_close(gradients, [parameter.grad for parameter in model.parameters()])


ON_RAY = """
import pathlib, pickle, upath
from ml2p.pipeline import cluster, preparation, steps
shards, design, start, config = pickle.loads(pathlib.Path("job").read_bytes())
data = preparation.Dataset(None, design, shards, None, None)
with cluster.Cluster(config.train) as ray:
    model, _ = steps.train(data, start, config, ray, upath.UPath("checkpoints").resolve())
pathlib.Path("estimate").write_bytes(pickle.dumps(model.estimate))
"""


@pytest.mark.parametrize(("encoder", "persons"), [("tied", 200_000), ("mlp", 10_000)])
def test_a_killed_worker_resumes_to_the_same_estimates(encoder, persons, tmp_path):
    settings = {"workers": 2, "checkpoint_seconds": 0.001, "epochs": 20}
    q, job = job_for(tmp_path, persons, {"model.encoder": encoder, "train": settings})
    (tmp_path / "job").write_bytes(pickle.dumps(tuple(job)))
    with psutil.Popen([sys.executable, "-c", ON_RAY], cwd=tmp_path) as driver:

        def workers():
            return [
                p for p in driver.children(recursive=True) if p.name().startswith("ray::RayTrainW")
            ]

        wait_for(lambda: list(tmp_path.glob("checkpoints/checkpoint_*/state.safetensors")))
        first = workers()
        first[-1].kill()
        wait_for(lambda: set(workers()) - set(first))
        assert driver.wait(200) == 0
    resumed = pickle.loads((tmp_path / "estimate").read_bytes())
    whole = alone(job) if encoder == "tied" else in_two_processes(tmp_path, train_as_team, *job)[0]
    assert resumed.persons == whole.persons
    assert difference(*(ml2p.Model(q, e, job.config) for e in (whole, resumed))) < 0.1


if __name__ == "__main__":
    place, rank = Path(sys.argv[1]), int(sys.argv[2])
    dist.init_process_group("gloo", f"file://{place}/meeting", rank=rank, world_size=2)
    name, arguments = pickle.loads((place / "call").read_bytes())
    (place / f"result{rank}").write_bytes(pickle.dumps(globals()[name](*arguments)))
    dist.barrier()
    dist.destroy_process_group()
