"""Any source, file or frame, as named Arrow columns. Text is left exactly as it was typed."""

import csv
import io
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, NoReturn
from zipfile import BadZipFile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gamedyn_jax.core.errors import InputError
from gamedyn_jax.core.limits import LIMITS, check_limit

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
)
_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
_TOO_MANY = "Split the table by player or by time."


@dataclass
class Table:
    """Columns that are fetched one at a time, so that a large file is never all in memory."""

    names: list[str]
    size: int
    fetch: Callable[[int], Any]
    first_row: int = 0
    """What the user calls the first row of data: its line in a file, or 0 in a frame."""
    typed: bool = True
    """Whether numbers written with a point can be trusted to mean a decimal point."""
    kept: np.ndarray | None = field(default=None, repr=False)
    """Which rows of the source are not empty, if some are."""
    skipped: Sequence[int] = ()
    """The numbers of blank lines that never became rows."""

    def position(self, name: str) -> int:
        """Where a column is. Letter case, spaces and underscores do not count."""
        for key in (str, _plain):
            found = [at for at, present in enumerate(self.names) if key(present) == key(name)]
            if len(found) == 1:
                return found[0]
            if found:
                raise InputError(f"{len(found)} columns are called {name!r}. Rename all but one.")
        raise _missing_column(name, self.names)

    def column(self, name: str) -> pa.ChunkedArray:
        """A column without dictionary encoding. Text is trimmed, and null where it is empty."""
        return self._column_at(self.position(name))

    def _column_at(self, position: int) -> pa.ChunkedArray:
        values = self.fetch(position)
        values = values if isinstance(values, pa.ChunkedArray) else pa.chunked_array([values])
        if self.kept is not None:
            values = values.filter(self.kept)
        if pa.types.is_dictionary(values.type):
            values = values.cast(values.type.value_type)
        if pa.types.is_null(values.type) or pa.types.is_string_view(values.type):
            values = values.cast(pa.large_string())
        if not is_text(values):
            return values
        return pa.chunked_array([_trimmed(chunk) for chunk in values.chunks], values.type)

    def mask(self, rows: np.ndarray) -> np.ndarray:
        """Row positions as a mask."""
        mask = np.zeros(self.size, bool)
        mask[rows] = True
        return mask

    def repeated(self, rows: np.ndarray, groups: np.ndarray, keys: Sequence[str]) -> np.ndarray:
        """Which of `rows` equal an earlier one of their group in every named column.

        Rows of one group are known to agree in the columns `keys`.
        """
        seen = pd.DataFrame({-1: groups})
        chosen, place = self.mask(rows), np.argsort(np.argsort(rows))
        skipped = [self.position(name) for name in keys]
        for at, name in enumerate(self.names):
            if len(rows) and at not in skipped and not re.match("$|Unnamed: |__index_level_", name):
                values = self._column_at(at).filter(chosen)
                if pa.types.is_nested(values.type):
                    values = _text_array(values.to_pylist())
                seen[at] = pd.factorize(values.to_pandas(types_mapper=pd.ArrowDtype))[0][place]
        return seen.duplicated().to_numpy()

    def refuse(self, name: str, bad: np.ndarray, cause: str, remedy: str) -> None:
        """If any row is `bad` (a mask), raise an error with the column, first rows and remedy."""
        rows = np.flatnonzero(bad)
        if not len(rows):
            return
        values = self.column(name).filter(self.mask(rows[:3])).to_pandas().tolist()
        places = rows if self.kept is None else np.flatnonzero(self.kept)[rows]
        numbers = places[:3] + self.first_row
        for line in self.skipped:
            numbers += numbers >= line
        shown = ", ".join(
            f"row {number} ({'empty' if pd.isna(value) is True else repr(str(value)[:60])})"
            for number, value in zip(numbers, values, strict=True)
        )
        more = f" and {len(rows) - 3:,} more" if len(rows) > 3 else ""
        raise InputError(f"Column {name!r} {cause}: {shown}{more}. {remedy}")


def is_text(values: pa.ChunkedArray) -> bool:
    """Whether a column of a `Table` holds strings."""
    return bool(pa.types.is_string(values.type) or pa.types.is_large_string(values.type))


def read_table(source: Any, wanted: Sequence[str], encoding: str = "utf-8") -> Table:
    """Open a path or a frame that must hold the `wanted` columns, and drop its empty rows."""
    if isinstance(source, str | os.PathLike):
        table = _read_file(Path(source).expanduser(), wanted, encoding)
    else:
        table = _read_frame(source)
    check_limit("rows", table.size, _TOO_MANY)
    positions = [table.position(name) for name in wanted]
    empty = np.ones(table.size, bool)
    for at in [*positions[::-1], *range(len(table.names))]:
        if empty.any():
            empty &= table._column_at(at).is_null(nan_is_null=True).to_numpy()
    if empty.any():
        table.kept, table.size = ~empty, table.size - int(empty.sum())
    return table


def _read_frame(source: Any) -> Table:
    if isinstance(source, pd.DataFrame):
        levels = [name for name in source.index.names if name and name not in source.columns]
        frame = source.reset_index(levels) if levels else source
        names = [str(name) for name in frame.columns]
        return Table(names, len(frame), lambda at: _from_pandas(frame.iloc[:, at]))
    import narwhals

    other = narwhals.from_native(source, pass_through=True)
    if isinstance(other, narwhals.LazyFrame):
        other = other.collect()
    if not isinstance(other, narwhals.DataFrame):
        raise InputError(
            f"Cannot read a {type(source).__name__}. "
            "Give a file's path, or a pandas, polars or pyarrow table."
        )
    arrow = other.to_arrow()
    return Table(arrow.column_names, len(arrow), arrow.column)


def _from_pandas(series: pd.Series) -> pa.Array:
    try:
        if series.dtype != object or pd.api.types.infer_dtype(series) != "datetime":
            return pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):
        pass
    # Python objects of several types, or times in several zones: each speaks for itself as text.
    return _text_array(series.astype(object).where(series.notna(), None))


def _read_file(path: Path, wanted: Sequence[str], encoding: str) -> Table:
    if not (path.is_file() or path.is_dir()):
        raise InputError(f"There is no file at {path}. Check the path.")
    suffixes = {suffix.lower() for suffix in path.suffixes[-2:]}
    try:
        if path.is_dir() or suffixes & {".parquet", ".pq"}:
            return _read_parquet(path)
        if suffixes & {".xlsx", ".xlsm"}:
            return _read_workbook(path, wanted)
        if suffixes & {".jsonl", ".ndjson", ".json"}:
            return _read_json(path, encoding)
        return _read_delimited(path, wanted, encoding)
    except InputError:
        raise
    except _READ_ERRORS as error:
        remedy = (
            "Give CSV, JSON Lines, Parquet or xlsx. Text that is not UTF-8 needs its `encoding`."
        )
        _unreadable(path, error, remedy)


def _unreadable(path: Path, error: Exception, remedy: str) -> NoReturn:
    raise InputError(f"Cannot read {path}: {str(error)[:200]!r}. {remedy}") from error


def _read_parquet(path: Path) -> Table:
    from pyarrow import dataset

    files = dataset.dataset(path.absolute(), format="parquet", partitioning="hive")
    names = files.schema.names

    def fetch(at: int) -> pa.ChunkedArray:
        try:
            column = {"column": pc.field(names[at])}
            return files.to_table(column, batch_readahead=1, use_threads=False).column(0)
        except (OSError, pa.ArrowException) as error:
            _unreadable(path, error, "Export it again.")

    return Table(names, files.count_rows(), fetch, first_row=1)


def _open(path: Path) -> pa.NativeFile:
    return pa.input_stream(path, _COMPRESSIONS.get(path.suffix.lower()))


def _open_text(path: Path, encoding: str) -> io.TextIOWrapper:
    return io.TextIOWrapper(_open(path), encoding)


def _read_delimited(path: Path, wanted: Sequence[str], encoding: str) -> Table:
    from pyarrow import csv as arrow_csv

    with _open_text(path, encoding) as text:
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
            _open(path),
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
                f"Row {row.number} of {path} has {row.actual_columns} fields where the header has "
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
            f"Row {header_line + len(blank) + len(arrow)} of {path} opens a quote that takes in "
            "the rest of the file. Close or remove it."
        )
    return Table(names, len(arrow), arrow.column, header_line + 1, separator != ";", skipped=blank)


def _read_workbook(path: Path, wanted: Sequence[str]) -> Table:
    import openpyxl

    with path.open("rb") as file:
        sheets = openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets
        for sheet in sheets:
            sheet.reset_dimensions()
        candidates = [
            ((sheet, number), ["" if cell is None else str(cell) for cell in row])
            for sheet in sheets
            for number, row in enumerate(islice(sheet.values, _HEADER_SEARCH), 1)
        ]
        (sheet, header_row), names = _find_header(candidates, wanted)
        rows = list(sheet.iter_rows(header_row + 1, max_col=len(names), values_only=True))
    return Table(names, len(rows), lambda at: _text_array(row[at] for row in rows), header_row + 1)


def _read_json(path: Path, encoding: str) -> Table:
    decoder = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str)

    def records(lines: Iterator[str]) -> Iterator[dict[str, Any]]:
        for number, line in enumerate(lines, 1):
            try:
                record = decoder.decode(line.lstrip("\ufeff").strip() or "{}")
            except (ValueError, RecursionError):
                record = None
            if not isinstance(record, dict):
                raise InputError(
                    f"Row {number} of {path} is not a JSON object: {line[:80]!r}. "
                    "Write one object per line (JSON Lines)."
                )
            yield record

    parts = []
    with _open_text(path, encoding) as text:
        stream = records(islice(text, LIMITS["rows"] + 1))
        while batch := list(islice(stream, 50_000)):
            keys = dict.fromkeys(key for record in batch for key in record)
            parts.append(pa.table({k: _text_array(row.get(k) for row in batch) for k in keys}))
    arrow = pa.concat_tables(parts or [pa.table({})], promote_options="default")
    return Table(arrow.column_names, len(arrow), arrow.column, first_row=1)


def _find_header(
    candidates: list[tuple[Any, list[str]]], wanted: Sequence[str]
) -> tuple[Any, list[str]]:
    """The first and widest candidate row among those that name most of the wanted columns."""
    keys = {_plain(name) for name in wanted}
    if not any(any(cells) for _, cells in candidates):
        raise InputError("The file is empty. Give one with a header and rows.")

    def fit(candidate: tuple[Any, list[str]]) -> tuple[int, int]:
        cells = candidate[1]
        return len(keys.intersection(map(_plain, cells))), sum(map(bool, cells))

    place, cells = max(candidates, key=fit)
    names = [cell.strip() for cell in cells]
    for name in wanted:
        if _plain(name) not in map(_plain, names):
            raise _missing_column(name, names)
    return place, names


def _missing_column(name: str, present: list[str]) -> InputError:
    listed = ", ".join(repr(column[:40]) for column in present[:60]) or "none"
    return InputError(f"There is no column {name!r}. Name one of the columns present: {listed}.")


def _plain(name: str) -> str:
    return re.sub(r'[\s_"\ufeff-]+', "", str(name)).casefold()


def _text_array(values: Iterable[Any]) -> pa.Array:
    return pa.array([None if value is None else str(value) for value in values], pa.string())


def _trimmed(text: pa.Array) -> pa.Array:
    trimmed = pc.utf8_trim(text, " \t\r\n\u00a0\u202f\u200b\u3000\ufeff")
    if not trimmed.equals(text):
        # A space after the separator hides a field's quotes from the parser.
        quoted = pc.starts_with(text, ' "')
        text = pc.if_else(quoted, pc.replace_substring_regex(trimmed, '^"(.*)"$', r"\1"), trimmed)
    empty = pc.equal(text, "")
    return pc.if_else(empty, None, text) if pc.any(empty).as_py() else text
