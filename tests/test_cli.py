import json
import subprocess
import sys

import polars as pl
import pytest

import ml2p
from support import command

SERVERS = {"ray", "prefect", "mlflow", "dvc"}


def imported(folder, *arguments):
    """Run a command, and return the packages that it imported."""
    script = "import sys, ml2p.cli\ntry: ml2p.cli.main()\nfinally: print(*sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", script, *arguments], cwd=folder, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return set(done.stdout.splitlines()[-1].split())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cli")
    for arguments in [
        "simulate --out sim --persons 800 --items 12 --skills 2",
        "fit sim/responses --q-matrix sim/q_matrix.csv --out model",
        "score model sim/responses --out scores.csv --person-fit",
        "evaluate model sim/responses --out report --truth sim/truth",
    ]:
        assert not imported(folder, *arguments.split()) & SERVERS
    return folder


def test_commands_give_what_the_library_gives(folder):
    model = ml2p.fit(folder / "sim/responses", folder / "sim/q_matrix.csv")
    assert pl.read_csv(folder / "model/items.csv")["b"].to_list() == pytest.approx(
        model.items["b"].to_list()
    )
    assert pl.read_csv(folder / "scores.csv").equals(
        model.score(folder / "sim/responses", person_fit=True)
    )
    metrics = json.loads((folder / "report/metrics.json").read_text())
    assert metrics["loglik"] == pytest.approx(
        ml2p.evaluate(model, folder / "sim/responses").metrics["loglik"]
    )
    assert metrics["b_rmse"] < 0.2


def test_help_imports_nothing_heavy(tmp_path):
    assert not imported(tmp_path, "--help") & {"torch", "polars", *SERVERS}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fit nowhere --q-matrix sim/q_matrix.csv --out m", "nowhere: no Parquet"),
        ("fit sim/responses --q-matrix sim/q_matrix.csv --out sim", "holds other files"),
        ("score model sim/responses --out sim/responses/part-0.parquet", "does not hold scores"),
        (
            "validate sim/responses --q-matrix sim/q_matrix.csv --set data.person=who",
            "no column who",
        ),
        ("run", "not a workspace"),
    ],
)
def test_bad_input_is_named_without_a_traceback(folder, arguments, message):
    done = command(folder, *arguments.split(), check=False)
    assert done.returncode == 1
    assert message in done.stdout + done.stderr
    assert "Traceback" not in done.stderr
