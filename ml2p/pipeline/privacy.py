"""Keeping the tools from calling out, and credentials out of what they record.

Responses are about students, often children.
"""

import logging
import os
import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import unquote, urlsplit

from ml2p.errors import InputError

QUIET = {
    "DO_NOT_TRACK": "1",
    "DVC_NO_ANALYTICS": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
}
# Ray relays its workers' output, progress included. These lines of its own say nothing to a user.
RAY_CHATTER = (
    "Requesting resources|worker group of size|world_rank=|Checkpoint successfully created"
    "|Reporting training result|Failed to query Ray Train Controller|Deleting checkpoint"
)


def switch_off_telemetry() -> None:
    """A user's own setting is left alone."""
    set_defaults(QUIET | {"RAY_DEDUP_LOGS_SKIP_REGEX": RAY_CHATTER})
    if not os.environ.get("RAY_ADDRESS"):  # an embedded Ray listens on loopback only
        set_defaults({"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"})


def set_defaults(variables: dict[str, str]) -> None:
    for name, value in variables.items():
        os.environ.setdefault(name, value)


def redacted(text: str) -> str:
    """Text without the credentials of any URI in it."""
    text = re.sub(r"(?<=://)[^/\s]*@", "", text)
    return re.sub(r"(?i)([?&][\w-]*(?:password|token|secret|key|sig\w*)=)[^&\s]*", r"\1***", text)


def hide_credentials() -> None:
    """Move them from the servers' addresses to the clients' own settings, and mask any in logs."""
    for name in "MLFLOW_TRACKING_URI", "PREFECT_API_URL":
        address = urlsplit(os.environ.get(name, ""))
        if address.scheme in ("http", "https") and address.password:
            user, password = unquote(address.username or ""), unquote(address.password)
            os.environ[name] = address._replace(netloc=address.netloc.rpartition("@")[2]).geturl()
            if name == "PREFECT_API_URL":
                os.environ["PREFECT_API_AUTH_STRING"] = f"{user}:{password}"
            else:
                os.environ |= {
                    "MLFLOW_TRACKING_USERNAME": user,
                    "MLFLOW_TRACKING_PASSWORD": password,
                }
    make_record = logging.getLogRecordFactory()

    def masked(*arguments: Any, **keywords: Any) -> logging.LogRecord:
        record = make_record(*arguments, **keywords)
        text = record.getMessage() if "://" in f"{record.msg}{record.args}" else ""
        if redacted(text) != text:
            record.msg, record.args = redacted(text), ()
        return record

    logging.setLogRecordFactory(masked)


@contextmanager
def without_credentials() -> Iterator[None]:
    """An error that shows any, or whose causes do, is replaced by one that does not."""
    try:
        yield
    except Exception as error:
        if redacted(story := "".join(traceback.format_exception(error))) == story:
            raise
        kind = InputError if isinstance(error, InputError) else OSError
        raise kind(redacted(str(error))) from None
