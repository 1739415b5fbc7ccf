import logging
import os

import pytest

from ml2p import InputError
from ml2p.pipeline.privacy import hide_credentials, without_credentials
from ml2p.pipeline.workspace import Workspace


def test_credentials_leave_addresses_and_logs(monkeypatch, caplog):
    environment = {
        "MLFLOW_TRACKING_URI": "https://me:p%40ss@127.0.0.1:5/x",
        "PREFECT_API_URL": "http://you:word@127.0.0.1:4/api",
    }
    monkeypatch.setattr(os, "environ", environment)
    hide_credentials()
    assert os.environ == {
        "MLFLOW_TRACKING_URI": "https://127.0.0.1:5/x",
        "MLFLOW_TRACKING_USERNAME": "me",
        "MLFLOW_TRACKING_PASSWORD": "p@ss",
        "PREFECT_API_URL": "http://127.0.0.1:4/api",
        "PREFECT_API_AUTH_STRING": "you:word",
    }
    logging.getLogger("a.tool").error("cannot reach %s", "postgresql://me:secret@db/x?password=y")
    assert caplog.messages == ["cannot reach postgresql://db/x?password=***"]


def test_an_error_and_its_causes_lose_their_credentials():
    cause = ConnectionError("".join(["postgresql://me:", "secret@db/x"]))
    with pytest.raises(OSError, match=r"^it failed$") as raised, without_credentials():
        raise RuntimeError("it failed") from cause
    assert raised.value.__cause__ is None
    assert raised.value.__suppress_context__
    with pytest.raises(InputError, match="with no credentials"):
        Workspace.at("s3://key:secret@bucket/workspace")
