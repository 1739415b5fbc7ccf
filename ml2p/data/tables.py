"""Reading one file or frame as batches of a table with clean column names."""

import csv
import io
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import chain, zip_longest
from os import PathLike
from typing import Any, NamedTuple
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile, ZipFile

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ml2p.data.files import File, locate
from ml2p.data.names import clean, repeated
from ml2p.errors import Findings, InputError, listed

Table = Any  # a path, a polars or pandas frame, or an array
Known = Callable[[str], bool]  # whether a cell is a name that the header should hold

BATCH_CELLS = 4_000_000
MOST_WORKBOOK_CELLS = 10_000_000
MOST_WORKBOOK_BYTES = 1_000_000_000  # unzipped
HEAD_ROWS = 30  # the header is among these


def batch_rows(columns: int) -> int:
    return max(1, BATCH_CELLS // (columns + 4))


def is_path(table: Table) -> bool:
    return isinstance(table, str | PathLike)


def as_frame(table: Table) -> pl.DataFrame:
    """A polars or pandas frame as polars. A pandas index counts if it is named or text."""
    if isinstance(table, pl.DataFrame | pl.LazyFrame):
        frame = table.lazy().collect() if isinstance(table, pl.LazyFrame) else table
        return _named(frame, frame.columns)
    if not is_frame(table):
        raise InputError(f"expected a path, a frame or an array, not {type(table).__name__}")
    if _is_named_by_index(table):
        names = [name or "" for name in table.index.names]
        table = table.reset_index(names=names, drop=any(n in table.columns for n in names))
    columns = [_from_pandas(series).alias(str(i)) for i, (_, series) in enumerate(table.items())]
    return _named(pl.DataFrame(columns), table.columns)


def is_frame(table: Table) -> bool:
    pandas = sys.modules.get("pandas")
    return isinstance(table, (pl.DataFrame, pl.LazyFrame, pandas.DataFrame if pandas else ()))


def is_plain_frame(table: Table) -> bool:
    """Whether it is a frame in memory, and has no index that could name its rows."""
    if isinstance(table, pl.DataFrame | pl.LazyFrame):
        return isinstance(table, pl.DataFrame)
    return is_frame(table) and not _is_named_by_index(table)


def _is_named_by_index(table: Table) -> bool:
    return any(table.index.names) or table.index.inferred_type == "string"


def cells(table: Table) -> NDArray[Any]:
    """A small frame's values."""
    if isinstance(table, pl.DataFrame):
        return np.fromiter(chain(*table.rows()), object).reshape(table.shape)
    return np.asarray(table)


def column(table: Table, name: str) -> pl.Series:
    return table.get_column(name) if isinstance(table, pl.DataFrame) else _from_pandas(table[name])


def as_array(table: Table) -> NDArray[Any]:
    try:
        return np.asarray(table)
    except ValueError:
        raise InputError("the rows of an array must all have the same length") from None


def _from_pandas(column: Any) -> pl.Series:
    column = column.sparse.to_dense() if hasattr(column, "sparse") else column
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        return pl.Series(column.to_numpy())
    return pl.Series(column.astype("string") if column.dtype.kind == "O" else column)


def read_small(table: Table, known: Known, findings: Findings) -> pl.DataFrame:
    """A whole table as text, without its empty rows and columns."""
    if is_path(table):
        file, *others = locate(table, findings)
        if others:
            raise InputError(f"{table}: expected one file, and found several")
        frame = pl.concat(batches(file, known, findings))
    else:
        frame = as_frame(table)
    frame = frame.select(pl.all().cast(pl.String).str.strip_chars().replace("", None))
    frame = frame.filter(pl.any_horizontal(pl.all().is_not_null())) if frame.width else frame
    return frame.drop(c.name for c in frame if is_unnamed(c.name) and c.is_null().all())


def batches(file: File, known: Known, findings: Findings) -> Iterator[pl.DataFrame]:
    """A file's rows, in one batch or more. A file that cannot be read whole is an error."""
    try:
        if file.format == "parquet":
            yield from _parquet(file)
        elif file.format == "text":
            yield from _text(file, known)
        else:
            yield _workbook(file, known, findings)
    except InputError as error:
        raise InputError(f"{file.name}: {error}") from None
    except (
        ValueError,
        OSError,
        KeyError,
        csv.Error,
        BadZipFile,
        ParseError,
        pl.exceptions.PolarsError,
    ) as error:
        raise InputError(
            f"{file.name}: unreadable, perhaps truncated or corrupt ({error})"
        ) from None


class Outline(NamedTuple):
    """What a file tells without being read. Only Parquet tells its rows and columns."""

    size: int  # roughly what its responses take in memory: a byte a cell and 50 a row
    rows: int = 0
    columns: Sequence[str] = ()


def outline(file: File) -> Outline:
    import pyarrow.parquet as pq

    if file.format != "parquet":
        return Outline(4 * file.size)
    try:
        with file.open() as stream:
            meta = pq.read_metadata(stream)
    except (ValueError, OSError):
        return Outline(0)  # reading it will say what is wrong
    return Outline(meta.num_rows * (meta.num_columns + 50), meta.num_rows, meta.schema.names)


def _parquet(file: File) -> Iterator[pl.DataFrame]:
    import pyarrow.parquet as pq

    with file.open() as stream:
        parquet = pq.ParquetFile(stream, page_checksum_verification=True, pre_buffer=False)
        names = ["" if n == "__index_level_0__" else n for n in parquet.schema_arrow.names]
        rows = batch_rows(len(names))
        empty = [parquet.schema_arrow.empty_table()]
        for batch in parquet.iter_batches(rows) if parquet.metadata.num_rows else empty:
            yield _named(pl.DataFrame(batch.rename_columns(_numbers(len(names)))), names)


def _text(file: File, known: Known) -> Iterator[pl.DataFrame]:
    import charset_normalizer
    import clevercsv
    import pyarrow as pa
    from pyarrow import csv as arrow_csv

    with file.open() as stream:
        sample = stream.read(2**20)
        if stream.read(1):
            sample = sample[: sample.rfind(b"\n") // 2 * 2]  # end on a whole character
        decoded = charset_normalizer.from_bytes(
            sample, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1
        ).best()
        if decoded is None or "\0" in str(decoded):
            raise InputError("this is not text in UTF-8, UTF-16 or Windows-1252")
        lines = io.StringIO(str(decoded), newline="").readlines()[:HEAD_ROWS]
        dialect = clevercsv.Detector().detect(
            "".join(line[:500] for line in lines), delimiters=",;\t|"
        )
        delimiter = (dialect and dialect.delimiter) or ","
        rows = csv.reader(lines, delimiter=delimiter)
        head, ends = zip(*[(row, rows.line_num) for row in rows] or [([], 0)], strict=True)
        if (
            len(head[0]) > 1
            and {len(row) for row in head[1:]} == {len(head[0]) + 1}
            and any(row[-1] for row in head[1:])
        ):
            head[0].insert(0, "")  # R's write.table gives the row names no heading
        position = _header_row(head, known)
        header = head[position]
        if (
            not any(cell.strip() for row in head[position + 1 :] for cell in row)
            and len(lines) < HEAD_ROWS
        ):
            yield _named(
                pl.DataFrame(schema=dict.fromkeys(_numbers(len(header)), pl.String)), header
            )
            return
        stream.seek(0)
        reader = arrow_csv.open_csv(
            stream,
            arrow_csv.ReadOptions(
                encoding=decoded.encoding,
                skip_rows=ends[position],
                column_names=_numbers(len(header)),
                block_size=2 * BATCH_CELLS,
            ),
            arrow_csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=True,
                invalid_row_handler=lambda row: (
                    "error" if row.text.strip(f" \t{delimiter}") else "skip"
                ),
            ),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(_numbers(len(header)), pa.string())
            ),
        )
        for batch in reader:
            yield _named(pl.DataFrame(batch), header)


def _workbook(file: File, known: Known, findings: Findings) -> pl.DataFrame:
    """The sheet whose header is the most familiar."""
    import openpyxl

    with file.open() as stream:
        if sum(entry.file_size for entry in ZipFile(stream).infolist()) > MOST_WORKBOOK_BYTES:
            raise InputError("the workbook is over 1 GB unzipped. Save it as CSV or Parquet")
        with closing(openpyxl.load_workbook(stream, read_only=True, data_only=True)) as book:
            heads = {sheet: list(_cells(sheet, HEAD_ROWS)) for sheet in book.worksheets}
            filled = [sheet for sheet, head in heads.items() if any(map(any, head))] or list(heads)
            sheet = max(
                filled,
                key=lambda s: max((_familiarity(r, known) for r in heads[s]), default=(0, 0)),
            )
            rows = list(_cells(sheet))[_header_row(heads[sheet], known) :]
    if others := [other.title for other in filled if other is not sheet]:
        findings.add("warning", f"{file.name}: read sheet {sheet.title}, and not {listed(others)}")
    columns = list(zip_longest(*rows, fillvalue=""))
    frame = pl.DataFrame([pl.Series(str(i), c[1:], pl.String) for i, c in enumerate(columns)])
    return _named(frame, [column[0] for column in columns])


def _cells(sheet: Any, most_rows: int | None = None) -> Iterator[list[str]]:
    sheet.reset_dimensions()  # some writers state them wrongly
    width = 0
    for count, row in enumerate(sheet.iter_rows(max_row=most_rows, values_only=True), 1):
        width = max(width, len(row))
        if count * width > MOST_WORKBOOK_CELLS:
            raise InputError(
                f"sheet {sheet.title} has over {MOST_WORKBOOK_CELLS:,} cells. "
                "Save it as CSV or Parquet"
            )
        yield ["" if cell is None else str(cell) for cell in row]


def _familiarity(row: Sequence[str], known: Known) -> tuple[int, int]:
    """How many known names a row has, if several, and how many cells: R leaves the first blank."""
    names = [clean(cell) for cell in row]
    matches = sum(map(known, filter(None, names)))
    return matches * (matches > 1), sum(map(bool, names)) + (names[:1] == [""] and any(names))


def _header_row(head: Sequence[Sequence[str]], known: Known) -> int:
    if not any(cell.strip() for row in head for cell in row):
        raise InputError("the file is empty")
    return max(range(len(head)), key=lambda number: _familiarity(head[number], known))


def is_unnamed(column: str) -> bool:
    return column.startswith("Unnamed: ")  # as pandas names them too


def _named(frame: pl.DataFrame, header: Iterable[object]) -> pl.DataFrame:
    names = [clean(name) or f"Unnamed: {i}" for i, name in enumerate(header)]
    if twice := repeated(names):
        raise InputError(f"more than one column is named {listed(twice)}")
    return (
        frame
        if names == frame.columns
        else frame.rename(dict(zip(frame.columns, names, strict=True)))
    )


def _numbers(count: int) -> list[str]:
    return [str(number) for number in range(count)]
