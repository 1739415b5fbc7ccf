"""Keeping the tools from calling out. Responses are about students, often children."""

import os
import re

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
