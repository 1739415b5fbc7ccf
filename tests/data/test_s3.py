import os

import boto3
import pytest
from moto.server import ThreadedMotoServer

import ml2p
from support import command


@pytest.fixture
def store():
    """An S3 server on loopback, and an environment that points to it."""
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = "http://{}:{}".format(*server.get_host_and_port())
    keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
    env = (
        os.environ
        | {name.upper(): key for name, key in keys.items()}
        | {"AWS_ENDPOINT_URL": endpoint}
    )
    yield boto3.client("s3", "us-east-1", endpoint_url=endpoint, **keys), env
    server.stop()


def test_shards_on_s3_give_the_same_fit(small, store, tmp_path):
    (truth, responses, model), (client, env) = small, store
    client.create_bucket(Bucket="exams")
    client.put_object(Bucket="exams", Key="spring/_SUCCESS")
    for day, shard in enumerate(responses.iter_slices(400)):
        shard.write_parquet(tmp_path / "shard")
        client.upload_file(tmp_path / "shard", "exams", f"spring/day={day}/part.parquet")
    truth.q.frame().write_csv(tmp_path / "q.csv")
    command(tmp_path, "fit", "s3://exams/spring", "--q-matrix", "q.csv", "--out", "model", env=env)
    assert ml2p.load(tmp_path / "model").items["b"].to_list() == pytest.approx(
        model.items["b"].to_list(), abs=1e-4
    )
