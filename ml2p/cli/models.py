"""The commands that work on files, with no workspace and no servers."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option, Typer

import ml2p
from ml2p.cli.options import ConfigFile, Overrides, given_settings
from ml2p.errors import InputError, counted

app = Typer()

Responses = Annotated[str, Argument(help="A file, folder, glob or s3:// prefix; wide or long.")]
QMatrix = Annotated[str, Option(help="Which skills each item measures.")]
ModelPlace = Annotated[str, Argument(help="A folder, or a URI such as models:/ml2p@champion.")]
OutFolder = Annotated[Path, Option(help="A new folder, or an earlier result to replace.")]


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
    model = ml2p.fit(responses, q_matrix, given_settings(config, overrides), link_to=link_to)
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
        given_settings(config, overrides),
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
    evaluation = ml2p.evaluate(model, responses, given_settings(config, overrides), truth=truth)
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
    advice = ml2p.advise(model, responses, given_settings(config, overrides))
    advice.save(out)
    for item, skill, change, a, se, _ in advice.entries.head(10).rows():
        print(f"{change} {skill} for {item}: a = {a:.2f} ± {se:.2f}")
    print(f"{counted(advice.entries.height, 'change')} advised. See {out / 'advice.csv'}")


@app.command()
def validate(
    responses: Responses, q_matrix: QMatrix, config: ConfigFile = None, overrides: Overrides = None
) -> None:
    """List everything that is wrong or weak in the input."""
    findings = ml2p.validate(responses, q_matrix, given_settings(config, overrides))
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

    chosen = configure(given_settings(config, overrides), {} if seed is None else {"seed": seed})
    family = chosen.model.family
    ml2p.simulate(out, persons, items, skills, responses_per_person, chosen.seed, design, family)
    print(f"Simulated {counted(persons, 'person')} into {out}")


@app.command()
def settings(config: ConfigFile = None, overrides: Overrides = None) -> None:
    """List every setting, with its value and meaning."""
    from ml2p.config import configure

    print(configure(given_settings(config, overrides)).described())
