import numpy as np
import openpyxl
import polars as pl
import pytest

import ml2p
from ml2p import InputError
from ml2p.data.correlation import read_covariance
from ml2p.data.q_matrix import read_q_matrix
from ml2p.errors import Findings

LOADS = [[True, False], [False, True], [True, True]]
FRAME = pl.DataFrame({"item": ["q1", "q2", "q3"], "add": [1, 0, 1], "sub": [0, 1, 1]})


def read(source, folder=None):
    if isinstance(source, str):
        (folder / "q.csv").write_text(source, encoding="utf-8")
        source = folder / "q.csv"
    findings = Findings()
    q = read_q_matrix(source, findings)
    findings.stop_on_errors()
    return q


@pytest.mark.parametrize(
    "text",
    [
        "item,add,sub\nq1,1,0\nq2,0,1\nq3,1,1\n",
        "\ufeffOur Q-matrix\n\nItem; add ;sub;\nq1;x;;\n;;;\n q2 ;;X;\nq3;1,0;1E0;\n",
        '"","add","sub"\n"q1",1,NA\n"q2",0,1\n"q3",1,1\n',
        '"","q1","q2","q3"\n"add",1,0,1\n"sub",0,1,1\n',
        "skill,q1,q2,q3\nadd,1,0,1\nsub,0,1,1\n",
        "item,skill\nq1,add\nq2,sub\nq3,add\nq3,sub\n",
        "item_id,skill,loads\nq1,add,1\nq1,sub,0\nq2,sub,1\nq3,add,1\nq3,sub,1\n",
        "item,dimension,add,sub\nq1,A,1,0\nq2,B,0,1\nq3,A,1,1\n",
        "add\tsub\nq1\t1\t0\nq2\t0\t1\nq3\t1\t1\n",
        "add,wording,item,sub\n1,Two plus two,q1,0\n0,Five less one,q2,1\n1,Both of them,q3,1\n",
    ],
)
def test_forms_of_a_q_matrix(text, tmp_path):
    q = read(text, tmp_path)
    assert (q.items, q.skills, q.loads.tolist()) == (("q1", "q2", "q3"), ("add", "sub"), LOADS)


def test_other_containers(tmp_path):
    FRAME.write_parquet(tmp_path / "q.parquet")
    book = openpyxl.Workbook()
    for row in [FRAME.columns, *FRAME.rows()]:
        book.active.append(row)
    book.save(tmp_path / "q.xlsx")
    for source in tmp_path / "q.parquet", tmp_path / "q.xlsx", FRAME.to_pandas().set_index("item"):
        assert read(source).frame().equals(FRAME.cast({pl.Int64: pl.Int8}))
    assert (
        read(np.array(LOADS)).loads.tolist()
        == read(np.array(LOADS).T * 1.0).loads.tolist()
        == LOADS
    )


def test_arrays_and_frames_mix_by_position(small):
    truth, responses, model = small
    assert ml2p.fit(responses, truth.q.frame().drop("item").to_pandas()).items.equals(model.items)
    named = responses.rename({"i001": "first"})
    assert ml2p.fit(named, truth.q.loads).items["b"].equals(model.items["b"])
    assert ml2p.fit(named.drop("person").to_numpy(), truth.q.loads).items[
        "b"
    ].to_list() == pytest.approx(model.items["b"].to_list(), abs=0.02)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("item,a,b\nq1,1,0\nq2,1,0\n", "skills with no items: b"),
        ("item,a,b\nq1,1,1\nq2,1,1\n", "skills a, b have the same items"),
        ("item,a,b\nq1,1,0\nq2,0,1\nq3,0,0\n", "items with no skill: q3"),
        ("item,a,b\nq1,1,0\nq1,0,1\n", "more than once: q1"),
        ("item,a,a\nq1,1,0\nq2,0,1\n", "more than one column is named a"),
        ("item,a,b\nq1,2,0\nq2,0,1\n", "'2' at q1, a"),
        ('item,skill\nq1,a\nq2,b\nq3,"a, b"\n', "looks like several skills"),
        ("a,b\n1,0\n0,1\n1,1\n", "needs a column named item"),
        (
            "item,skill\n" + "".join(f"q{i},s{i}\n" for i in range(151)),
            "The limits are 100,000 and 150",
        ),
    ],
)
def test_unusable_q_matrices_are_refused_by_name(text, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read(text, tmp_path)


def covariance(text, folder):
    (folder / "c.csv").write_text(text)
    return read_covariance(str(folder / "c.csv"), ["a", "b"], Findings())


@pytest.mark.parametrize(
    "text", ["skill,a,b\na,1,-.3\nb,-.3,2\n", ";b;a\nb;2;\na;-0,3;1\n", "a,b\n1,-.3\n-.3,2\n"]
)
def test_forms_of_a_covariance(text, tmp_path):
    assert covariance(text, tmp_path).tolist() == [[1, -0.3], [-0.3, 2]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("skill,a,b\na,1,.3\nb,.4,1\n", "not symmetric: a, b is 0.3 and 0.4"),
        ("skill,a,b\na,1,1.2\nb,1.2,1\n", "not positive definite"),
        ("skill,a,c\na,1,.3\nc,.3,1\n", r"must be the Q-matrix's \(a, b\)"),
        ("skill,a,b\na,1,high\nb,.3,1\n", "'high' at a, b is not a number"),
    ],
)
def test_unusable_covariances_are_refused_with_the_cause(text, message, tmp_path):
    with pytest.raises(InputError, match=message):
        covariance(text, tmp_path)
