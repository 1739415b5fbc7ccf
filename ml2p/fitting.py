"""Fitting in one process: `ml2p.fit`, and the steps that the pipeline shares with it."""

from dataclasses import replace
from os import PathLike

import torch

from ml2p.config import Config, Settings, configure
from ml2p.data import tables
from ml2p.data.correlation import read_covariance
from ml2p.data.names import usual
from ml2p.data.q_matrix import QMatrix, read_q_matrix
from ml2p.data.rows import ROLES
from ml2p.data.tables import Table
from ml2p.data.validation import Census, validated
from ml2p.devices import choose_device
from ml2p.errors import Finding, Findings, InputError
from ml2p.linking import link
from ml2p.model import Model
from ml2p.stages import covariance, train
from ml2p.storage import load
from ml2p.ticker import Ticker
from ml2p.training.design import Design
from ml2p.training.share import Share
from ml2p.vae.answers import joined


def fit(
    responses: Table,
    q_matrix: Table,
    config: Settings = None,
    *,
    link_to: Model | str | PathLike[str] | None = None,
) -> Model:
    """Estimate item parameters and skill correlations, with standard errors.

    `responses` and `q_matrix` are paths, polars or pandas frames, or arrays. `config` is a YAML
    file, or a mapping such as `{"data.missing": [9]}`. `link_to` is an earlier model, or where it
    is saved, whose scale the new one takes.
    """
    config, findings = configure(config), Findings()
    device = choose_device(config.train.device)
    reference = load(link_to) if isinstance(link_to, str | PathLike) else link_to
    q, design = read_design(q_matrix, config, findings, responses)
    census = Census(len(q.items))
    answers = list(joined(validated(responses, q, config, findings, census)))
    findings.log()
    findings.stop_on_errors()

    share = Share([part.to(device) for part in answers], census.tally, config.seed, device)
    ticker = Ticker()
    start = covariance(share, design, q, config, reference, ticker)
    model = Model(q, train(share, design, start, config, ticker), config)
    if reference:
        model = link(model, reference, findings.unused)
    news = (text for text in model.warnings if text not in findings.at("warning"))
    Findings(Finding("warning", text) for text in news).log()
    return model


def validate(responses: Table, q_matrix: Table, config: Settings = None) -> Findings:
    """Everything that a fit would say about its input, without fitting."""
    config, findings = configure(config), Findings()
    try:
        q, _ = read_design(q_matrix, config, findings, responses)
        for _ in validated(responses, q, config, findings, Census(len(q.items))):
            pass
    except InputError as error:
        findings.add("error", str(error))
    return findings


def read_design(
    q_matrix: Table, config: Config, findings: Findings, responses: Table = None
) -> tuple[QMatrix, Design]:
    """The Q-matrix, and with it whatever else the settings fix."""
    q = read_q_matrix(q_matrix, findings)
    if q.by_position and tables.is_frame(responses):
        q = _named_after(responses, q, config)
    cov = None
    if config.covariance.file:
        try:
            cov = torch.from_numpy(read_covariance(config.covariance.file, q.skills, findings))
        except InputError as error:
            findings.add("error", str(error))
    elif config.covariance.method == "independent":
        cov = torch.eye(len(q.skills), dtype=torch.float64)
    if len(config.model.prior_mean) not in (1, len(q.skills)):
        raise InputError(f"model.prior_mean needs one number, or {len(q.skills)}: one a skill")
    mean = torch.tensor(config.model.prior_mean, dtype=torch.float64).expand(len(q.skills)).clone()
    family = config.model.family
    return q, Design(
        torch.tensor(q.loads), cov, mean, config.covariance.method == "pearson",
        rasch=family == "1pl", guessing=family == "3pl", graded=family == "graded",
    )  # fmt: skip


def _named_after(responses: Table, q: QMatrix, config: Config) -> QMatrix:
    """A Q-matrix without item names has a row for each of a frame's item columns, in order."""
    columns = tables.as_frame(responses.head(1)).columns
    others = {*usual("person", columns), *(getattr(config.data, role) for role in ROLES)}
    items = tuple(name for name in columns if name not in others and not tables.is_unnamed(name))
    if len(items) != len(q.items):
        raise InputError(
            f"the Q-matrix has {len(q.items)} items, and the responses have {len(items)} "
            "columns besides the id. Give it an item column, to match by name"
        )
    return replace(q, items=items)
