"""A Prefect server for one workspace, which lives exactly as long as the process that needs it."""

import os
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from ml2p.pipeline.privacy import set_defaults
from ml2p.pipeline.workspace import Workspace

STOP_SECONDS = 15


@contextmanager
def prefect_api(workspace: Workspace, full: bool = False, port: int = 0) -> Iterator[str]:
    """Point Prefect, which must not be imported yet, at `PREFECT_API_URL` or at a new server.

    The server starts in the background: requests wait in its socket's queue until it is ready.
    A `full` server also schedules, and has pages.
    """
    if url := os.environ.get("PREFECT_API_URL"):
        yield url
        return
    set_defaults({"PREFECT_HOME": str(workspace.state("prefect"))})
    with socket.create_server(("127.0.0.1", port)) as listener:
        url = os.environ["PREFECT_API_URL"] = f"http://127.0.0.1:{listener.getsockname()[1]}/api"
        server = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(listener.fileno()), str(full)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            pass_fds=[listener.fileno()],
            start_new_session=True,  # Ctrl-C must leave it time to record how the run ended
        )
    try:
        yield url
    finally:
        try:
            _send_queued()
            del os.environ["PREFECT_API_URL"]
            server.communicate(timeout=STOP_SECONDS)
        finally:
            server.kill()


def _send_queued() -> None:
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    for worker in APILogWorker, EventsWorker:
        worker.drain_all(timeout=STOP_SECONDS)


def _serve(descriptor: int, full: bool) -> None:
    """Serve until standard input closes, which also happens if the parent is killed."""
    set_defaults({"PREFECT_SERVER_UI_ENABLED": str(full)})
    import uvicorn
    from prefect.server.api.server import create_app

    app = create_app(ephemeral=not full, final=True)
    server = uvicorn.Server(uvicorn.Config(app, log_level="error", timeout_graceful_shutdown=2))

    def stop_with_parent() -> None:
        sys.stdin.read()
        server.should_exit = True

    threading.Thread(target=stop_with_parent, daemon=True).start()
    server.run([socket.socket(fileno=descriptor)])


if __name__ == "__main__":
    _serve(int(sys.argv[1]), sys.argv[2] == "True")
