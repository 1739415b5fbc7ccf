import numpy as np
import polars as pl
from polars.testing import assert_frame_equal

import ml2p
from ml2p.data.tidy import Tidy
from support import long, with_missing


def tables(responses):
    few = with_missing(responses[:3], 0.3)
    yield from (few, few.reverse().select(few.columns[::-1]), few.drop("person"), long(few[:1]))
    yield from (few.with_columns(person=pl.Series([7, 3, 5], dtype=pl.Int16)), few[:, :4])
    yield from (few.rename({"person": "Student ID"}), few.cast({"i001": pl.Boolean}), long(few))
    yield from (few.with_columns(pl.all().cast(pl.String)), few.with_columns(i002=pl.lit("NA")))
    yield from (
        few.with_columns(person=pl.lit("same")),
        few.with_columns(person=" " + pl.col("person")),
    )
    yield from (few.with_columns(i003=2), few.with_columns(i003=0.5), few.with_columns(i003=257))
    yield from (pl.concat([long(few[:1])] * 2), few.with_columns(extra=1), few.rename(str.upper))


def outcome(model, table):
    try:
        return model.score(table, person_fit=True, plausible_values=1)
    except ml2p.InputError as error:
        return pl.DataFrame({"error": str(error)})


def test_the_short_cut_gives_what_the_reader_gives(small, monkeypatch):
    _, responses, model = small
    given = [*tables(responses), *(table.to_pandas() for table in tables(responses))]
    given += [responses[:2].drop("person").to_numpy(), np.full((1, 12), np.nan), np.ones((2, 11))]
    taken = [Tidy(model.q.items, model.config.data, 1).part(table) is not None for table in given]
    assert 18 < sum(taken) < len(given) - 18
    quick = [outcome(model, table) for table in given]
    monkeypatch.setattr(Tidy, "part", lambda *_: None)
    for table, result in zip(given, quick, strict=True):
        assert_frame_equal(result, outcome(model, table), abs_tol=2e-6)
