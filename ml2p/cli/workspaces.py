"""The commands of a workspace: its pipeline and its registry."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option, Typer

from ml2p.cli.options import ConfigFile, Overrides, given_settings

if TYPE_CHECKING:
    from ml2p.config import Config
    from ml2p.pipeline.registry import Registry
    from ml2p.pipeline.workspace import Workspace

app = Typer()

Port = Annotated[int, Option(min=1, max=65535)]
Reason = Annotated[str, Option(help="Recorded on the version.")]


@app.command()
def init(
    folder: Annotated[str, Argument(help="A new folder, or an s3:// prefix.")],
    responses: Annotated[
        str | None, Option(help="To copy in. By default, a simulated sample.")
    ] = None,
    q_matrix: Annotated[str | None, Option()] = None,
    config: ConfigFile = None,
    overrides: Overrides = None,
) -> None:
    """Make a workspace for the pipeline."""
    from ml2p.config import configure
    from ml2p.pipeline.creation import create

    print(create(folder, configure(given_settings(config, overrides)), responses, q_matrix))
    where = f"ML2P_WORKSPACE={folder}" if "://" in folder else f"cd {folder} &&"
    print(f"Made a workspace. Next: {where} ml2p run")


def _here(config: Path | None, overrides: list[str] | None) -> tuple["Workspace", "Config"]:
    """The workspace, and its settings with these on top."""
    from ml2p.config import configure
    from ml2p.pipeline.workspace import Workspace

    workspace = Workspace.find()
    return workspace, configure(workspace.settings(), given_settings(config, overrides))


@contextmanager
def _flow(
    config: Path | None, overrides: list[str] | None, scheduled: bool = False, port: int = 0
) -> Iterator[tuple[dict[str, Any], str]]:
    """The flow's parameters and Prefect's address, with Prefect running and stdout kept clean."""
    from ml2p.config import assignments
    from ml2p.pipeline.prefect_server import prefect_api

    workspace, _ = _here(config, overrides)  # bad settings fail before anything starts
    config_file = config and str(config.resolve() if config.exists() else config)
    parameters = {
        "root": str(workspace.home),
        "config_file": config_file,
        "overrides": assignments(overrides or []),
    }
    with prefect_api(workspace, scheduled, port) as url, redirect_stdout(sys.stderr):
        yield parameters, url


@app.command()
def run(
    as_json: Annotated[
        bool, Option("--json", help="Print the outcome as one JSON object.")
    ] = False,
    config: ConfigFile = None,
    overrides: Overrides = None,
) -> None:
    """Run the pipeline in this workspace: validate, train, evaluate and register."""
    from ml2p.pipeline.privacy import set_defaults

    set_defaults({"PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL"})  # errors are shown below
    with _flow(config, overrides) as (parameters, _):
        from ml2p.flows.launch import once

        outcome = once(parameters)
    print(
        *outcome.summary,
        "Open the MLflow and Prefect pages with: ml2p ui",
        sep="\n",
        file=sys.stderr if as_json else sys.stdout,
    )
    if as_json:
        print(json.dumps(outcome.record()))


@app.command()
def schedule(
    cron: Annotated[str, Option(help="Such as '0 2 * * *'.")],
    timezone: str = "UTC",
    port: Annotated[
        int, Option(min=0, max=65535, help="For Prefect's pages. By default, any free one.")
    ] = 0,
    config: ConfigFile = None,
    overrides: Overrides = None,
) -> None:
    """Run the pipeline on a schedule, on this machine, until interrupted."""
    from ml2p.pipeline.privacy import redacted

    with _flow(config, overrides, scheduled=True, port=port) as (parameters, url):
        from ml2p.flows.launch import on_schedule

        print(
            f"Running at '{cron}' ({timezone}). "
            f"Prefect's pages: {redacted(url).removesuffix('/api')}"
        )
        on_schedule(parameters, Path(parameters["root"]).name, cron, timezone)


@app.command()
def ui(mlflow_port: Port = 5000, prefect_port: Port = 4200) -> None:
    """Serve this workspace's MLflow and Prefect pages, until interrupted."""
    from ml2p.pipeline.pages import serve_pages
    from ml2p.pipeline.workspace import Workspace

    serve_pages(Workspace.find(), mlflow_port, prefect_port)


def _registry(config: Path | None, overrides: list[str] | None) -> "Registry":
    from ml2p.pipeline.registry import Registry

    workspace, settings = _here(config, overrides)
    return Registry(settings.registry.name, workspace)


@app.command()
def versions(
    version: Annotated[int | None, Argument(help="Show this version's checks and lineage.")] = None,
    config: ConfigFile = None,
    overrides: Overrides = None,
) -> None:
    """List the registered versions."""
    registry = _registry(config, overrides)
    if version is not None:
        print(*(f"{k:<20}{v}" for k, v in sorted(registry.version(version).tags.items())), sep="\n")
        return
    aliases, line = registry.aliases(), "{:<9}{:<22}{:<18}{:<38}{}".format
    print(line("version", "aliases", "created (UTC)", "data hash", "verdict"))
    for entry in registry.versions():
        names = ", ".join(
            sorted(alias for alias, number in aliases.items() if number == entry.number)
        )
        failed = ", ".join(name for name, check in entry.checks.items() if check.startswith("FAIL"))
        verdict = entry.tags.get("verdict", "") + f" (failed: {failed})" * bool(failed)
        print(
            line(
                entry.number,
                names,
                f"{entry.created:%Y-%m-%d %H:%M}",
                entry.tags.get("data_hash", ""),
                verdict,
            )
        )


@app.command()
def promote(
    version: int,
    reason: Reason = "not given",
    config: ConfigFile = None,
    overrides: Overrides = None,
) -> None:
    """Make a version the champion, whatever its checks said."""
    _registry(config, overrides).promote(version, reason)
    print(f"Version {version} is the champion.")


@app.command()
def rollback(
    reason: Reason = "not given", config: ConfigFile = None, overrides: Overrides = None
) -> None:
    """Restore the previous champion, and pause automatic promotion."""
    number = _registry(config, overrides).rollback(reason)
    print(f"Version {number} is the champion again. New versions are held until `ml2p promote`.")


@app.command()
def reproduce(version: int, config: ConfigFile = None, overrides: Overrides = None) -> None:
    """Retrain a version from its recorded data and settings, and compare."""
    from ml2p.pipeline import reproduction

    result = reproduction.reproduce(_registry(config, overrides), version)
    print(result)
    raise Exit(0 if result.agrees else 1)
