"""Starting the flow: once, or on a schedule."""

from typing import Any

from prefect.deployments.runner import EntrypointType
from prefect.schedules import Cron

from ml2p.errors import InputError
from ml2p.pipeline.outcome import Outcome

from .retrain import retrain


def once(parameters: dict[str, Any]) -> Outcome:
    state = retrain(**parameters, return_state=True)
    return state.result()  # type: ignore[return-value]


def on_schedule(parameters: dict[str, Any], name: str, cron: str, timezone: str) -> None:
    """Serve until interrupted. A run that comes due while another goes on waits for it."""
    try:
        schedule = Cron(cron, timezone=timezone)
    except ValueError as error:
        raise InputError(str(error)) from None
    retrain.serve(
        name,
        schedule=schedule,
        parameters=parameters,
        limit=1,
        entrypoint_type=EntrypointType.MODULE_PATH,
        print_starting_message=False,
    )
