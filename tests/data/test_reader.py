import datetime
import shutil

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest

from ml2p import InputError
from ml2p.config import configure
from ml2p.data import buckets, tables
from ml2p.data.reader import Reader
from ml2p.errors import Findings
from support import long, sample, with_missing

ITEMS = ["q1", "q2", "é3"]
WIDE = pl.DataFrame(
    {"person": ["007", "7", "b"], "q1": [1, 0, None], "q2": [0, None, 1], "é3": [1, 1, 0]}
)
EXPECTED = {"007": [1, 0, 1], "7": [0, -1, 1], "b": [-1, 1, 0]}
CSV = "person,q1,q2,é3\n007,1,0,1\n7,0,,1\nb,,1,0\n"


def read(source, items=ITEMS, **settings):
    """Each person's answers in the input's order, and the findings as text."""
    findings = Findings()
    reader = Reader(items, configure({"data": settings}), findings)
    parts = [
        p.with_columns(answers=a.widened(len(items)).values.numpy())
        for p, a in reader.parts(source)
    ]
    findings.stop_on_errors()
    rows = reader.as_given(pl.concat(parts)).rows()
    return {who[0] if len(who) == 1 else tuple(who): answers for *who, answers in rows}, "\n".join(
        map(str, findings)
    )


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, pl.DataFrame):
        content.write_parquet(path)
    else:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


@pytest.mark.parametrize(
    "content",
    [
        CSV,
        CSV.replace(",", ";").replace("\n", "\r\n").encode("utf-8-sig"),
        CSV.replace(",", "\t").encode("utf-16"),
        CSV.encode("cp1252"),
        CSV.replace(",", " , ").replace("é", "e\u0301"),
        "Results, spring term\n\n" + CSV + ",,,\n  \n",
        "Student ID,Q1,Q2,É3\n007,TRUE,false,1.0\n7,0.0,NA,correct\nb,NaN,1,wrong\n",
        '"","q1","q2","é3"\n"007",1,0,1\n"7",0,NA,1\n"b",NA,1,0\n',
        'q1\tq2\té3\n"007"\t1\t0\t1\n"7"\t0\tNA\t1\n"b"\tNA\t1\t0\n',
        'Term\n"school\nname",id,q1,q2,é3\nx,007,1,0,1\nx,7,0,,1\nx,b,,1,0\n',
        "user_id,item_id,correct\n007,q1,1\n007,q2,0\n7,q1,0\nb,q2,1\nb,é3,0\n7,é3,1\n007,é3,1\n",
    ],
)
def test_text_files_as_people_save_them(content, tmp_path):
    answers, _ = read(write(tmp_path / "r.csv", content))
    assert list(answers.items()) == list(EXPECTED.items())


@pytest.mark.parametrize("dtype", [pl.Int8, pl.UInt8, pl.Float64, pl.Boolean, pl.String])
def test_answers_of_any_type(dtype, tmp_path):
    frame = WIDE.cast(dict.fromkeys(ITEMS, dtype))
    for source in (
        frame,
        long(frame),
        frame.lazy(),
        frame.to_pandas(),
        write(tmp_path / "r.parquet", frame),
    ):
        assert read(source)[0] == EXPECTED


def test_pandas_indexes_nullable_types_and_arrays():
    frame = WIDE.to_pandas().astype({"q1": "Int64", "q2": "boolean", "é3": "category"})
    assert read(frame.set_index("person"))[0] == EXPECTED
    assert read(frame.astype(object))[0] == EXPECTED
    numbered = dict(enumerate(EXPECTED.values(), 1))
    array = WIDE.drop("person").to_numpy()
    for source in array, np.ma.masked_invalid(array), pd.DataFrame(array, columns=ITEMS):
        answers, findings = read(source)
        assert answers == numbered
        assert "numbered 3 rows" in findings
    with pytest.raises(InputError, match="a column for each of the 3 items"):
        read(array[:, :2])


def test_a_workbook_with_a_title_and_another_sheet(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Scores")
    for row in [["Spring term"], [], WIDE.columns, *WIDE.rows()]:
        sheet.append(row)
    book.save(tmp_path / "r.xlsx")
    answers, findings = read(tmp_path / "r.xlsx")
    assert answers == EXPECTED
    assert "read sheet Scores, and not Sheet" in findings
    sheet["XFD1000000"] = 1
    book.save(tmp_path / "r.xlsx")
    with pytest.raises(InputError, match="over 10,000,000 cells"):
        read(tmp_path / "r.xlsx")


def test_shards_that_differ_in_everything(tmp_path):
    write(
        tmp_path / "day=1/a.parquet", WIDE[:2].select("q2", "person", "q1").cast({"q1": pl.Float32})
    )
    write(tmp_path / "day=2/item=%C3%A93/b.parquet", WIDE.select("person", resp="é3"))
    write(tmp_path / "day=3/c.csv", "id,q2\nb,1\n")
    write(tmp_path / "day=3/empty.parquet", WIDE.clear())
    for name in "_SUCCESS", ".a.parquet.crc", "_temporary/x.parquet", "notes.pdf":
        write(tmp_path / name, "not a table")
    answers, findings = read(tmp_path)
    assert answers == EXPECTED
    assert "1 file not read, as not tables: notes.pdf" in findings
    assert read(tmp_path / "day=*" / "*.csv")[0] == {"b": [-1, 1, -1]}


def test_data_too_large_for_memory_goes_through_the_disk(tmp_path, monkeypatch):
    truth, wide, _ = sample(600, 100, 2)
    wide = pl.concat([with_missing(wide[:300], 0.93), wide[300:]])
    write(tmp_path / "0.parquet", wide[450:])
    for number, shard in enumerate(long(wide[:500]).iter_slices(5000), 1):
        write(tmp_path / f"{number}.parquet", shard)
    monkeypatch.setattr(buckets, "BUCKET_BYTES", 100_000)
    monkeypatch.setattr(tables, "BATCH_CELLS", 9000)
    expected = {
        person: answers for person, *answers in wide.fill_null(-1).rows() if max(answers) >= 0
    }
    assert read(tmp_path, truth.q.items)[0] == expected


def test_columns_can_be_named_and_ambiguity_is_refused():
    frame = long(WIDE).rename({"person": "pupil", "item": "task", "response": "ok"})
    assert read(frame, person="pupil", item="task", response="ok")[0] == EXPECTED
    with pytest.raises(InputError, match=r"Name them with data\.person"):
        read(frame)
    with pytest.raises(InputError, match=r"id, user_id could each be the person"):
        read(WIDE.rename({"person": "id"}).with_columns(user_id=1))


def test_integer_ids_stay_integers():
    assert list(read(WIDE.with_columns(person=pl.Series([30, 10, 2**60])))[0]) == [30, 10, 2**60]


@pytest.mark.parametrize("value", ["2", "-9", "A", "0.5"])
@pytest.mark.parametrize("form", [lambda frame: frame, long])
def test_an_undeclared_value_stops_the_run(value, form, tmp_path):
    frame = WIDE.with_columns(pl.col("q2").cast(pl.String).fill_null(value))
    path = write(
        tmp_path / "r.parquet", form(frame if value == "A" else frame.cast({"q2": pl.Float64}))
    )
    with pytest.raises(
        InputError, match=rf"r.parquet: .*'{value}' at item q2 .*data.missing=\[{value}\]"
    ):
        read(path)
    assert read(path, missing=[value])[0] == EXPECTED


def test_what_the_q_matrix_does_not_name_is_listed():
    answers, findings = read(WIDE.with_columns(q9=pl.Series([0, 1, 1]), school=pl.lit("x")))
    assert answers == EXPECTED
    assert "warning: 1 column of 0/1 not in the Q-matrix, and not used: q9" in findings
    assert "note: 1 other column not used: school" in findings
    assert (
        "1 item not in the Q-matrix, and not used (3 rows): q9"
        in read(long(WIDE.with_columns(q9=7)))[1]
    )


def test_a_shard_delivered_twice_counts_once(tmp_path):
    for folder, frame, note in (
        ("ids", WIDE, "7 identical repeats"),
        ("none", WIDE.drop("person"), "b.parquet is a copy of a.parquet"),
    ):
        shutil.copy(write(tmp_path / folder / "a.parquet", frame), tmp_path / folder / "b.parquet")
        answers, findings = read(tmp_path / folder)
        assert list(answers.values()) == list(EXPECTED.values())
        assert note in findings


ATTEMPTS = pl.DataFrame(
    {"person": "a", "item": "q1", "response": [1, 0, 1], "term": ["x", "y", "x"]}
)


@pytest.mark.parametrize(
    "times",
    [
        [10, 9, 11],
        ["10", "9", "11"],
        pl.Series(["2026-02-01", "2026-01-01", "2026-03-01"], dtype=pl.Categorical),
        ["2026-01-02T09:00Z", "2026-01-02 10:00+02:00", "2026-01-03"],
        [datetime.date(2026, 1, day) for day in (2, 1, 3)],
    ],
)
def test_with_times_the_first_attempt_counts_or_the_last(times):
    frame = ATTEMPTS.with_columns(timestamp=pl.Series(times))
    answers, findings = read(frame)
    assert answers["a"][0] == 0
    assert "1 conflicting repeat: kept the first by column timestamp" in findings
    assert read(frame, repeats="last")[0]["a"][0] == 1


@pytest.mark.parametrize("time", [None, [1, 1, 2], ["02/01/2026", "01/02/2026", "03/01/2026"]])
def test_conflicts_that_time_does_not_settle_stop_the_run(time):
    with pytest.raises(InputError, match=r"item q1.*data\.repeats=first or last.*data\.occasion"):
        read(ATTEMPTS.with_columns(time=pl.Series(time)) if time else ATTEMPTS)


def test_the_ways_out_of_a_conflict():
    assert read(ATTEMPTS[:2], repeats="first")[0]["a"][0] == 1
    assert read(ATTEMPTS[:2], repeats="last")[0]["a"][0] == 0
    assert read(ATTEMPTS, occasion="term")[0] == {("a", "x"): [1, -1, -1], ("a", "y"): [0, -1, -1]}


def test_every_broken_file_is_named(tmp_path):
    whole = write(tmp_path / "good.parquet", WIDE).read_bytes()
    write(tmp_path / "cut.parquet", whole[:-30])
    write(tmp_path / "garbled.parquet", whole[:4] + b"\xff" * 200 + whole[204:])
    write(tmp_path / "cut.csv", CSV[:-4])
    write(tmp_path / "anonymous.csv", "person,q1\n,1\n")
    with pytest.raises(InputError) as raised:
        read(tmp_path)
    for message in (
        "cut.parquet: unreadable",
        "garbled.parquet: unreadable",
        "cut.csv: unreadable",
        "anonymous.csv: 1 row with no id",
    ):
        assert message in str(raised.value)


def test_unused_columns_may_be_of_any_type():
    odd = {"took": pd.Timedelta("3min"), "term": pd.Period("2026"), "band": pd.cut([1, 2, 3], 2)}
    assert read(WIDE.to_pandas().assign(**odd, tags=[[1], [], [2]]))[0] == EXPECTED
    assert read(WIDE.with_columns(tags=pl.lit([1]), raw=pl.lit(b"\xff")))[0] == EXPECTED


def test_a_column_that_could_be_the_id_or_the_answer_is_not_passed_over_in_silence():
    assert (
        "warning: persons are numbered, though IDSTUD" in read(WIDE.rename({"person": "IDSTUD"}))[1]
    )
    with pytest.raises(InputError, match="correct, response could each be the response"):
        read(long(WIDE).with_columns(correct=1))
