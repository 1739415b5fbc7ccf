"""The settings that every command takes."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

ConfigFile = Annotated[Path | None, Option("--config", help="A YAML file, or a preset's name.")]
Overrides = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="See `ml2p settings`.")
]


def given_settings(config: Path | None, overrides: list[str] | None) -> dict[str, Any]:
    from ml2p.config import assignments, given

    return given(config) | assignments(overrides or [])
