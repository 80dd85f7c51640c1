"""One file as a table: delimited text, JSON, Parquet or a workbook."""

import csv
import io
import json
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import PurePath
from typing import Any, NamedTuple
from zipfile import BadZipFile

import pyarrow as pa
import pyarrow.compute as pc

from gamedyn_jax.core.errors import InputError, NoActivityError
from gamedyn_jax.core.limits import LIMITS
from gamedyn_jax.core.tables.table import Table, missing_column, numbered, plain, text_array

_HEADER_SEARCH = 100  # lines in which a header is looked for
_SEPARATORS = ",;\t|"
_READ_ERRORS = (
    OSError,
    ValueError,
    LookupError,
    SyntaxError,
    csv.Error,
    pa.ArrowException,
    BadZipFile,
    zlib.error,
    EOFError,
    RuntimeError,
)
_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}


class File(NamedTuple):
    """A file on disk or in an archive."""

    path: PurePath
    open: Callable[[], pa.NativeFile]

    def __str__(self) -> str:
        return str(self.path)


def read_file(file: File, wanted: Sequence[str], encoding: str) -> Table:
    """The table in a file, whose name says its format."""
    suffixes = {suffix.lower() for suffix in file.path.suffixes[-2:]}
    with reading(file):
        if suffixes & {".xlsx", ".xlsm"}:
            return _read_workbook(file, wanted)
        if suffixes & {".jsonl", ".ndjson", ".json"}:
            return _read_json(file, encoding)
        # Warehouses write Parquet shards without a suffix.
        if suffixes & {".parquet", ".pq"} or file.open().read(5) == b"PAR1\x15":
            return _read_parquet(file)
        return _read_delimited(file, wanted, encoding)


@contextmanager
def reading(file: object) -> Iterator[None]:
    """Turns what libraries raise on a file that they cannot read into an `InputError`."""
    try:
        yield
    except InputError:
        raise
    except _READ_ERRORS as error:
        raise InputError(
            f"Cannot read {file}: {str(error)[:200]!r}. Give a whole CSV, JSON Lines, Parquet or "
            "xlsx file. Text that is not UTF-8 needs its `encoding`."
        ) from error


def _read_parquet(file: File) -> Table:
    from pyarrow import dataset

    def fragment() -> Any:
        return dataset.ParquetFileFormat().make_fragment(file.open())

    def leaves(fields: Any, *parents: str) -> Iterator[tuple[str, ...]]:
        for field in fields:
            path = (*parents, field.name)
            yield from leaves(field.type, *path) if pa.types.is_struct(field.type) else [path]

    def fetch(at: int) -> pa.ChunkedArray:
        with reading(file):
            column = {"column": pc.field(*paths[at])}
            return fragment().to_table(columns=column, batch_readahead=1, use_threads=False)[0]

    paths = list(leaves(fragment().physical_schema))
    return Table([".".join(path) for path in paths], fragment().count_rows(), fetch, numbered(1))


def _open(file: File) -> pa.NativeFile:
    return pa.input_stream(file.open(), _COMPRESSIONS.get(file.path.suffix.lower()))


def _open_text(file: File, encoding: str) -> io.TextIOWrapper:
    return io.TextIOWrapper(_open(file), encoding)


def _read_delimited(file: File, wanted: Sequence[str], encoding: str) -> Table:
    from pyarrow import csv as arrow_csv

    with _open_text(file, encoding) as text:
        lines = list(islice(iter(lambda: text.readline(100_000), ""), _HEADER_SEARCH))
    candidates = [
        ((line_number, mark), next(csv.reader([line.lstrip("\ufeff")], delimiter=mark), []))
        for line_number, line in enumerate(lines, 1)
        for mark in _SEPARATORS
    ]
    (header_line, separator), names = _find_header(candidates, wanted)
    ragged: list[Any] = []
    blank: list[int] = []

    def on_ragged(row: Any) -> str:
        if row.text.strip(f' \t"{separator}'):
            ragged.append(row)
            return "error"
        blank.append(row.number)
        return "skip"

    keys = [str(at) for at in range(len(names))]
    try:
        arrow = arrow_csv.read_csv(
            _open(file),
            arrow_csv.ReadOptions(
                skip_rows=header_line, column_names=keys, encoding=encoding, use_threads=False
            ),
            arrow_csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=on_ragged,
            ),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string())),
        )
    except pa.ArrowInvalid as error:
        if ragged:
            row = ragged[0]
            raise InputError(
                f"Row {row.number} of {file} has {row.actual_columns} fields where the header has "
                f"{len(names)}: {row.text[:80]!r}. Complete or remove the row, and put quotes "
                f"around values that contain {separator!r}."
            ) from error
        if len(lines) > header_line:
            raise
        arrow = pa.table({key: pa.array([], pa.string()) for key in keys})
    # A quote that is never closed makes one last cell of all the rows after it.
    if len(arrow) and str(arrow[-1][-1]).partition("\n")[2].count(separator) >= max(
        1, len(names) - 1
    ):
        raise InputError(
            f"Row {header_line + len(blank) + len(arrow)} of {file} opens a quote that takes in "
            "the rest of the file. Close or remove it."
        )
    return Table(
        names, len(arrow), arrow.column, numbered(header_line + 1, blank), separator != ";"
    )


def _read_workbook(file: File, wanted: Sequence[str]) -> Table:
    import openpyxl

    def sheets(stored_values: bool) -> dict[str, Any]:
        book = openpyxl.load_workbook(content, read_only=True, data_only=stored_values)
        for sheet in book.worksheets:
            sheet.reset_dimensions()
        return {sheet.title: sheet for sheet in book.worksheets}

    content = io.BytesIO(file.open().read())
    book, keys = sheets(True), set(map(plain, wanted))
    candidates = [
        ((title, number), ["" if cell is None else str(cell) for cell in row])
        for title, sheet in book.items()
        for number, row in enumerate(islice(sheet.values, _HEADER_SEARCH), 1)
    ]
    (title, header_row), names = _find_header(candidates, wanted)
    fitting = {place[0]: None for place, cells in candidates if keys <= set(map(plain, cells))}
    if len(fitting) > 1:
        raise InputError(
            f"The sheets {', '.join(map(repr, fitting))} of {file} all have these columns. Keep "
            "one, or save each as a file in one folder to read them together."
        )
    rows = list(book[title].iter_rows(header_row + 1, max_col=len(names)))
    used = [at for at, name in enumerate(names) if plain(name) in keys]
    if any(not row[at].value for row in rows for at in used):
        typed = sheets(False)[title].iter_rows(header_row + 1, max_col=len(names))
        pairs = zip(rows, typed, strict=True)
        _check_formulas(file, [a[at] for a, b in pairs for at in used if b[at].data_type == "f"])

    def fetch(at: int) -> pa.Array:
        return text_array(row[at].value for row in rows)

    return Table(names, len(rows), fetch, numbered(header_row + 1))


def _check_formulas(file: File, results: list[Any]) -> None:
    """Programs that write formulas store no result for them, or zero for all."""
    unknown = [cell for cell in results if cell.value is None and cell.data_type != "str"]
    if len(results) > 1 and all(cell.value == 0 for cell in results):
        unknown = results
    if unknown:
        raise InputError(
            f"{file} has formulas without stored values, first in cell {unknown[0].coordinate}. "
            "Open it in a spreadsheet program, recalculate and save it, or paste them as values."
        )


def _read_json(file: File, encoding: str) -> Table:
    decoder = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str)

    def decoded(line: str) -> Any:
        try:
            return decoder.decode(line.lstrip("\ufeff").strip() or "{}")
        except (ValueError, RecursionError):
            return line

    def fields(number: int, record: Any) -> dict[str, Any]:
        if not isinstance(record, dict):
            raise InputError(
                f"Row {number} of {file} is not a JSON object: {str(record)[:80]!r}. "
                "Write one object per line (JSON Lines), or one array of objects."
            )
        return dict(_leaves(record, "")) if dict in map(type, record.values()) else record

    parts = []
    with _open_text(file, encoding) as text:
        first = text.readline().lstrip("\ufeff \t")
        if first.startswith("["):
            records = decoder.decode(first + text.read())
        else:
            records = map(decoded, chain([first], islice(text, LIMITS["rows"])))
        stream = (fields(*pair) for pair in enumerate(records, 1))
        while batch := list(islice(stream, 50_000)):
            keys = dict.fromkeys(key for record in batch for key in record)
            parts.append(pa.table({k: text_array(row.get(k) for row in batch) for k in keys}))
    arrow = pa.concat_tables(parts or [pa.table({})], promote_options="default")
    return Table(arrow.column_names, len(arrow), arrow.column, numbered(1), sparse=True)


def _leaves(record: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _find_header(
    candidates: list[tuple[Any, list[str]]], wanted: Sequence[str]
) -> tuple[Any, list[str]]:
    """The first and widest candidate row among those that name most of the wanted columns."""
    keys = {plain(name) for name in wanted}
    if not any(any(cells) for _, cells in candidates):
        raise NoActivityError("The file is empty. Give one with a header and rows.")

    def fit(candidate: tuple[Any, list[str]]) -> tuple[int, int]:
        cells = candidate[1]
        return len(keys.intersection(map(plain, cells))), sum(map(bool, cells))

    place, cells = max(candidates, key=fit)
    names = [cell.strip() for cell in cells]
    for name in wanted:
        if plain(name) not in map(plain, names):
            raise missing_column(name, names)
    return place, names
