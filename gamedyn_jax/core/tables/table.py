"""Named Arrow columns, and errors that point at their rows."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gamedyn_jax.core.errors import InputError, NoActivityError


@dataclass
class Table:
    """Columns that are fetched one at a time, so that a large file is never all in memory."""

    names: list[str]
    size: int
    fetch: Callable[[int], Any]
    where: Callable[[int], str] = "row {}".format
    """What the user calls a row of the source: its line in a file, or from 0 in a frame."""
    typed: bool = True
    """Whether numbers written with a point can be trusted to mean a decimal point."""
    sparse: bool = False
    """Whether the format leaves out a column that has no values, as JSON does."""
    kept: np.ndarray | None = field(default=None, repr=False)
    """Which rows of the source are not empty, if some are."""

    def position(self, name: str) -> int:
        """Where a column is. Letter case, spaces and underscores do not count."""
        for key in (str, plain):
            found = [at for at, present in enumerate(self.names) if key(present) == key(name)]
            if len(found) == 1:
                return found[0]
            if found:
                raise InputError(f"{len(found)} columns are called {name!r}. Rename all but one.")
        raise missing_column(name, self.names)

    def column(self, name: str) -> pa.ChunkedArray:
        """A column without dictionary encoding. Text is trimmed, and null where it is empty."""
        return self.column_at(self.position(name))

    def column_at(self, position: int) -> pa.ChunkedArray:
        """`column`, by its position."""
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
                values = self.column_at(at).filter(chosen)
                if pa.types.is_nested(values.type):
                    values = text_array(values.to_pylist())
                seen[at] = pd.factorize(values.to_pandas(types_mapper=pd.ArrowDtype))[0][place]
        return seen.duplicated().to_numpy()

    def refuse(self, name: str, bad: np.ndarray, cause: str, remedy: str) -> None:
        """If any row is `bad` (a mask), raise an error with the column, first rows and remedy."""
        rows = np.flatnonzero(bad)
        if not len(rows):
            return
        values = self.column(name).filter(self.mask(rows[:3])).to_pandas().tolist()
        places = rows if self.kept is None else np.flatnonzero(self.kept)[rows]
        shown = ", ".join(
            f"{self.where(place)} ({'empty' if pd.isna(value) is True else repr(str(value)[:60])})"
            for place, value in zip(places[:3].tolist(), values, strict=True)
        )
        more = f" and {len(rows) - 3:,} more" if len(rows) > 3 else ""
        raise InputError(f"Column {name!r} {cause}: {shown}{more}. {remedy}")


def is_text(values: pa.ChunkedArray) -> bool:
    """Whether a column of a `Table` holds strings."""
    return bool(pa.types.is_string(values.type) or pa.types.is_large_string(values.type))


def numbered(first: int, skipped: Sequence[int] = ()) -> Callable[[int], str]:
    """Names rows from the line `first` on, past the `skipped` lines that never became rows."""

    def where(place: int) -> str:
        number = place + first
        for line in skipped:
            number += number >= line
        return f"row {number}"

    return where


def missing_column(name: str, present: list[str]) -> InputError:
    """The error for a column that is not among those `present`."""
    if not present:
        return NoActivityError(f"The table is empty. Give one with rows and a column {name!r}.")
    listed = ", ".join(repr(column[:40]) for column in present[:60])
    return InputError(f"There is no column {name!r}. Name one of the columns present: {listed}.")


def plain(name: str) -> str:
    """A column's name without the differences that do not count."""
    return re.sub(r'[\s_"\ufeff-]+', "", str(name)).casefold()


def text_array(values: Iterable[Any]) -> pa.Array:
    """Python values as text."""
    return pa.array([None if value is None else str(value) for value in values], pa.string())


def _trimmed(text: pa.Array) -> pa.Array:
    trimmed = pc.utf8_trim(text, " \0\t\r\n\u00a0\u202f\u200b\u3000\ufeff")
    if not trimmed.equals(text):
        # A space after the separator hides a field's quotes from the parser.
        quoted = pc.starts_with(text, ' "')
        text = pc.if_else(quoted, pc.replace_substring_regex(trimmed, '^"(.*)"$', r"\1"), trimmed)
    empty = pc.equal(text, "")
    return pc.if_else(empty, None, text) if pc.any(empty).as_py() else text
