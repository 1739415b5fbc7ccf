import os

import pytest

import ml2p
import ml2p.pipeline  # switches the tools' telemetry off
from support import sample

# Tests never reach a developer's own servers, or ask a cloud for credentials.
for name in "PREFECT_API_URL", "PREFECT_HOME", "RAY_ADDRESS", "MLFLOW_TRACKING_URI":
    os.environ.pop(name, None)
os.environ |= {"AWS_EC2_METADATA_DISABLED": "true", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


@pytest.fixture(scope="session")
def small():
    """A test of 12 items and 2 skills, 1,000 persons' responses, and the model fitted to them."""
    truth, responses, _ = sample()
    return truth, responses, ml2p.fit(responses, truth.q.frame())
