"""The `ml2p` command. Each command imports what it needs, so that the others start quickly."""

import logging
import signal
import sys

import typer

import ml2p
from ml2p.cli import models, workspaces
from ml2p.errors import InputError

app = typer.Typer(
    help=ml2p.__doc__,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(models.app)
app.add_typer(workspaces.app)


def main() -> None:
    logger = logging.getLogger("ml2p")
    logger.addHandler(logging.StreamHandler())
    logger.setLevel(logging.INFO)
    logger.propagate = False
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # clean up as after Ctrl-C
    try:
        app()
    except (InputError, OSError) as error:
        sys.exit(f"error: {error}")
