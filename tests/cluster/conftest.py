import fcntl
import os
import socket
import struct
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from services import Services

SET_FLAGS, UP = 0x8914, 1  # see netdevice(7)


@pytest.fixture(scope="session")
def services():
    if os.getpid() != 1:
        pytest.exit("run these with `make test-cluster`, which gives them a network of their own")
    with socket.socket() as probe:
        fcntl.ioctl(probe, SET_FLAGS, struct.pack("16sH22x", b"lo", UP))
    with TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as folder:  # a short path
        started = Services(Path(folder))
        try:
            yield started
        finally:
            for name in list(started.processes):
                started.kill(name)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and (started := item.funcargs.get("services")):
        for log in [
            *started.folder.glob("*.log"),
            *started.folder.glob("**/ray_client_server*.err"),
        ]:
            report.sections.append((log.name, log.read_text(errors="replace")[-2500:]))
    return report
