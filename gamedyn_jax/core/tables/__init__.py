"""Any source, file or frame, as named Arrow columns. Text is left exactly as it was typed."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from gamedyn_jax.core.errors import InputError
from gamedyn_jax.core.limits import check_limit
from gamedyn_jax.core.tables.shards import read_path
from gamedyn_jax.core.tables.table import Table, is_text, text_array

__all__ = ["Table", "is_text", "read_table"]


def read_table(source: Any, wanted: Sequence[str], encoding: str = "utf-8") -> Table:
    """Open a path or a frame that must hold the `wanted` columns, and drop its empty rows."""
    if isinstance(source, str | os.PathLike):
        table = read_path(Path(source).expanduser(), wanted, encoding)
    else:
        table = _read_frame(source, wanted)
    check_limit("rows", table.size, "Split the table by player or by time.")
    positions = [table.position(name) for name in wanted]
    empty = np.ones(table.size, bool)
    for at in [*positions[::-1], *range(len(table.names))]:
        if empty.any():
            empty &= table.column_at(at).is_null(nan_is_null=True).to_numpy()
    if empty.any():
        table.kept, table.size = ~empty, table.size - int(empty.sum())
    return table


def _read_frame(source: Any, wanted: Sequence[str]) -> Table:
    if isinstance(source, pd.DataFrame):
        levels = [name for name in source.index.names if name and name not in source.columns]
        frame = source.reset_index(levels) if levels else source
        frame = _with_fields(frame, wanted)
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
    while any(map(pa.types.is_struct, arrow.schema.types)):
        arrow = arrow.flatten()
    return Table(arrow.column_names, len(arrow), arrow.column)


def _with_fields(frame: pd.DataFrame, wanted: Sequence[str]) -> pd.DataFrame:
    """The frame with a column for each wanted field, such as `user.id`, of its dictionaries."""
    for name in map(str, wanted):
        parent, *keys = name.split(".")
        if keys and name not in frame and list(frame).count(parent) == 1:
            cells = frame[parent].tolist()
            for key in keys:
                cells = [cell.get(key) if isinstance(cell, dict) else None for cell in cells]
            if any(cell is not None for cell in cells):
                frame = frame.assign(**{name: pd.Series(cells, frame.index, object)})
    return frame


def _from_pandas(series: pd.Series) -> pa.Array:
    try:
        if series.dtype != object or pd.api.types.infer_dtype(series) != "datetime":
            return pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):
        pass
    # Python objects of several types, or times in several zones: each speaks for itself as text.
    return text_array(series.astype(object).where(series.notna(), None))
