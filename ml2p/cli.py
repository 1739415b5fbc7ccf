"""The `ml2p` command. Each command imports what it needs, so that the others start quickly."""

import json
import logging
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Argument, Option

import ml2p
from ml2p.errors import InputError, counted

if TYPE_CHECKING:
    from ml2p.pipeline.registry import Registry

app = typer.Typer(
    help=ml2p.__doc__,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Responses = Annotated[str, Argument(help="A file, folder, glob or s3:// prefix; wide or long.")]
QMatrix = Annotated[str, Option(help="Which skills each item measures.")]
ModelPlace = Annotated[str, Argument(help="A folder, or a URI such as models:/ml2p@champion.")]
OutFolder = Annotated[Path, Option(help="A new folder, or an earlier result to replace.")]
ConfigFile = Annotated[Path | None, Option("--config", help="A YAML file, or a preset's name.")]
Overrides = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="See `ml2p settings`.")
]
Port = Annotated[int, Option(min=1, max=65535)]
Reason = Annotated[str, Option(help="Recorded on the version.")]


def _settings(config: Path | None, overrides: list[str] | None) -> dict[str, Any]:
    from ml2p.config import assignments, given

    return given(config) | assignments(overrides or [])


@app.command()
def fit(
    responses: Responses,
    q_matrix: QMatrix,
    out: OutFolder,
    link_to: Annotated[str | None, Option(help="An earlier model, whose scale to take.")] = None,
    config: ConfigFile = None,
    overrides: Overrides = None,
) -> None:
    """Estimate item parameters and skill correlations."""
    from ml2p.storage import FOLDER

    FOLDER.check(out)
    model = ml2p.fit(responses, q_matrix, _settings(config, overrides), link_to=link_to)
    model.save(out)
    print(f"{model}.\nSaved in {out}")


@app.command()
def score(
    model: ModelPlace,
    responses: Responses,
    out: Annotated[Path, Option(help="A .parquet or .csv file.")],
    person_fit: Annotated[bool, Option("--person-fit", help="Add the statistic lz.")] = False,
    plausible_values: Annotated[int, Option(min=0, max=1000, help="Add so many draws.")] = 0,
    config: ConfigFile = None,
    overrides: Overrides = None,
) -> None:
    """Estimate each person's abilities."""
    from ml2p.outputs import check_scores_path, write_table

    check_scores_path(out)
    scores = ml2p.load(model).score(
        responses,
        _settings(config, overrides),
        person_fit=person_fit,
        plausible_values=plausible_values,
    )
    write_table(scores, out)
    silent = int((scores["answered"] == 0).sum())
    print(
        f"Scored {counted(scores.height, 'person')} into {out}"
        + f" ({silent:,} with no answers)" * bool(silent)
    )


@app.command()
def evaluate(
    model: ModelPlace,
    responses: Responses,
    out: OutFolder,
    truth: Annotated[Path | None, Option(help="A simulation's truth folder.")] = None,
    config: ConfigFile = None,
    overrides: Overrides = None,
) -> None:
    """Judge a model's fit, and write a report."""
    from ml2p.evaluation.summary import FOLDER
    from ml2p.evaluation.verdict import summary_lines

    FOLDER.check(out)
    evaluation = ml2p.evaluate(model, responses, _settings(config, overrides), truth=truth)
    evaluation.save(out)
    print(*summary_lines(evaluation), f"Open {out / 'report.html'}", sep="\n")


@app.command()
def advise(
    model: ModelPlace,
    responses: Responses,
    out: OutFolder,
    config: ConfigFile = None,
    overrides: Overrides = None,
) -> None:
    """Suggest entries to add to the Q-matrix, or drop, and write a candidate."""
    from ml2p.advice import FOLDER

    FOLDER.check(out)
    advice = ml2p.advise(model, responses, _settings(config, overrides))
    advice.save(out)
    for item, skill, change, a, se, _ in advice.entries.head(10).rows():
        print(f"{change} {skill} for {item}: a = {a:.2f} ± {se:.2f}")
    print(f"{counted(advice.entries.height, 'change')} advised. See {out / 'advice.csv'}")


@app.command()
def validate(
    responses: Responses, q_matrix: QMatrix, config: ConfigFile = None, overrides: Overrides = None
) -> None:
    """List everything that is wrong or weak in the input."""
    findings = ml2p.validate(responses, q_matrix, _settings(config, overrides))
    print(findings)
    if errors := findings.at("error"):
        raise InputError(
            f"the input cannot be fitted: see the {counted(len(errors), 'error')} above"
        )


@app.command()
def simulate(
    out: OutFolder,
    persons: int = 5000,
    items: Annotated[int | None, Option(help="By default 30; four-skill has 27.")] = None,
    skills: Annotated[int | None, Option(help="By default 3; four-skill has 4.")] = None,
    responses_per_person: Annotated[int | None, Option(help="Writes sparse, long data.")] = None,
    design: Annotated[
        Literal["default", "paper", "four-skill"],
        Option(help="The last two are Converse et al.'s."),
    ] = "default",
    seed: int | None = None,
    config: ConfigFile = None,
    overrides: Overrides = None,
) -> None:
    """Write simulated responses of `model.family`, with their Q-matrix and true parameters."""
    from ml2p.config import configure

    chosen = configure(_settings(config, overrides), {} if seed is None else {"seed": seed})
    family = chosen.model.family
    ml2p.simulate(out, persons, items, skills, responses_per_person, chosen.seed, design, family)
    print(f"Simulated {counted(persons, 'person')} into {out}")


@app.command()
def settings(config: ConfigFile = None, overrides: Overrides = None) -> None:
    """List every setting, with its value and meaning."""
    from ml2p.config import configure

    print(configure(_settings(config, overrides)).described())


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

    print(create(folder, configure(_settings(config, overrides)), responses, q_matrix))
    where = f"ML2P_WORKSPACE={folder}" if "://" in folder else f"cd {folder} &&"
    print(f"Made a workspace. Next: {where} ml2p run")


@contextmanager
def _flow(
    config: Path | None, overrides: list[str] | None, scheduled: bool = False, port: int = 0
) -> Iterator[tuple[dict[str, Any], str]]:
    """The flow's parameters and Prefect's address, with Prefect running and stdout kept clean."""
    from ml2p.config import assignments, configure
    from ml2p.pipeline.prefect_server import prefect_api
    from ml2p.pipeline.workspace import Workspace

    workspace = Workspace.find()
    configure(workspace.settings(), _settings(config, overrides))  # fail before anything starts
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
    from ml2p.config import configure
    from ml2p.pipeline.registry import Registry
    from ml2p.pipeline.workspace import Workspace

    workspace = Workspace.find()
    return Registry(
        configure(workspace.settings(), _settings(config, overrides)).registry.name, workspace
    )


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
    raise typer.Exit(0 if result.agrees else 1)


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
