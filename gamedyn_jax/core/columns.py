"""Columns of a table as ids, labels, numbers and flags."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gamedyn_jax.core.limits import check_choice
from gamedyn_jax.core.tables import Table, is_text

# How exports spell "no value" in a column of numbers, times or flags.
_MISSING = ["na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "\\n", "-"]
# How databases spell it, which is no label; and how programs do, which is no id either.
_NULL = ["NULL", "null", "\\N", "(null)", "<null>", "[NULL]"]
_NO_ID = ["None", "nan", "NaN", "N/A", "n/a", "#N/A", "#REF!", "<NA>", "undefined", "(not set)"]
_TRUE = ["true", "t", "yes", "y", "1", "1.0"]
_FALSE = ["false", "f", "no", "n", "0", "0.0"]
_GROUPING = " '\u2019\u00a0\u202f"
_LARGEST = 1e15
_FLOATED = r"^(-?\d+)[.,]00?$"


def column_names(names: str | Iterable[str] | None) -> list[str]:
    """A list of column names from several, one or none."""
    if names is None:
        return []
    return list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]


def matches(text: pa.ChunkedArray, pattern: str) -> np.ndarray:
    """Where `text` matches a regular expression; false where it is null."""
    return np.asarray(pc.match_substring_regex(text, pattern).fill_null(False))


def without_missing(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """`text` with nulls in place of NA, null and the like."""
    missing = pc.is_in(pc.ascii_lower(text), pa.array(_MISSING))
    return pc.if_else(missing, None, text) if pc.any(missing).as_py() else text


def read_ids(table: Table, name: str, required: bool = True) -> tuple[np.ndarray, np.ndarray]:
    """Each row's index into the distinct ids, and those ids as typed, but `7.0` as `7`.

    The index is -1 in an empty cell, where ids are not `required`.
    """
    codes, ids = read_labels(table, name)
    remedy = "Fill them in or remove the rows."
    table.refuse(name, (codes < 0) & required, "has rows without an id", remedy)
    if ids.dtype.kind == "f":
        rounded = np.abs(ids) >= 2**53
    else:
        text = pa.array(ids).cast(pa.string())
        rounded = matches(text, r"^(\d([.,]\d+)?[eE]\+\d\d|\d{17,}[.,]0)$")
        among_numbers = matches(text, r"^(NA|-|0|[1-9]\d*([.,]0)?)$").all()
        absent = pc.is_in(text, pa.array(_NO_ID + ["NA", "-"] * bool(among_numbers)))
        table.refuse(name, np.append(absent, False)[codes], "has rows without an id", remedy)
    cause = "has long ids that were rounded to floating point, which can merge players"
    table.refuse(name, np.append(rounded, False)[codes], cause, "Export the column as text.")
    return _without_decimals(codes, ids) if ids.dtype == object else (codes, ids)


def _without_decimals(codes: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`7.0` as `7`: a tool that met a missing value wrote whole numbers as floating point."""
    text = pa.array(labels, pa.string())
    if not matches(text, _FLOATED).any():
        return codes, labels
    whole = pc.replace_substring_regex(text, _FLOATED, r"\1").dictionary_encode()
    order = label_order(whole.dictionary)
    merged = np.append(np.argsort(order)[np.asarray(whole.indices)], -1).astype(np.int32)
    return merged[codes], whole.dictionary.take(order).to_numpy(zero_copy_only=False)


def label_order(labels: np.ndarray | pa.Array) -> np.ndarray:
    """Sorts ids or labels: numbers first and by size, whether stored as such or as text."""
    keys = {"value": (labels := pa.array(labels))}
    if is_text(labels):
        digits = pc.if_else(pc.ascii_is_decimal(labels), pc.binary_length(labels), None)
        keys = {"digits": digits, **keys}
    return np.asarray(pc.sort_indices(pa.table(keys), [(key, "ascending") for key in keys]), int)


def read_labels(table: Table, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Codes (-1 where empty) and distinct values, in `label_order`."""
    values = table.column(name)
    if pa.types.is_floating(values.type):
        values = pc.if_else(pc.is_nan(values), None, values.cast(pa.float64()))
        if pc.all(
            pc.and_(pc.equal(pc.floor(values), values), pc.less(pc.abs(values), 2.0**53))
        ).as_py():
            values = values.cast(pa.int64())
    elif not (is_text(values) or pa.types.is_integer(values.type)):
        values = _as_text(table, name, values)
    encoded = values.dictionary_encode().combine_chunks()
    distinct = encoded.dictionary
    order = label_order(distinct)
    if is_text(values):
        order = order[~np.asarray(pc.is_in(distinct, pa.array(_NULL)))[order]]
    rank = np.full(len(distinct) + 1, -1, np.int32)
    rank[order] = np.arange(len(order))
    distinct = distinct.take(order)
    if is_text(values) and not pc.all(pc.string_is_ascii(distinct), min_count=0).as_py():
        same = np.asarray(spelling(distinct).dictionary_encode().indices)
        rank, distinct = (
            np.append(same, rank[-1])[rank],
            distinct.take(np.unique(same, return_index=True)[1]),
        )
    codes = rank[np.asarray(encoded.indices.fill_null(-1))]
    labels = distinct.to_numpy(zero_copy_only=False)
    if is_text(values) and matches(distinct, r"^-?\d{1,15}([.,]00?)?$").all():
        merged = _without_decimals(codes, labels)
        if len(merged[1]) < len(labels):
            return merged
    return codes, labels


def spelling(text: pa.Array) -> pa.Array:
    """Text without the differences that cannot be seen: how accents and spaces are stored."""
    return pc.replace_substring(pc.utf8_normalize(text, "NFC"), "\u00a0", " ")


def _as_text(table: Table, name: str, values: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_nested(values.type):
        cause = f"holds {values.type}"
        table.refuse(name, np.asarray(values.is_valid()), cause, "Give one value a row.")
    return pa.chunked_array([pa.array(values.to_pandas().map(str, "ignore"), pa.string())])


def read_numbers(
    table: Table, name: str, decimal: str | None = None, whole: bool = False
) -> np.ndarray:
    """A float64 column with NaN where a value is missing."""
    numbers = parse_numbers(table, name, table.column(name), decimal, whole)
    table.refuse(name, np.abs(numbers) > _LARGEST, "has huge numbers", "Correct or empty them.")
    if whole:
        table.refuse(name, numbers % 1 > 0, "must hold whole numbers", "Correct these rows.")
    return numbers


def parse_numbers(
    table: Table, name: str, values: pa.ChunkedArray, decimal: str | None, whole: bool = False
) -> np.ndarray:
    """`values` of the column `name` as float64, in the one notation that fits all of them."""
    check_choice("decimal", decimal, (".", ",", None))
    if not is_text(values):
        if pa.types.is_temporal(values.type) or not is_numeric(values):
            values = _as_text(table, name, values)
        else:
            return _floats(values)
    text = without_missing(values)
    if decimal == "." or (decimal is None and table.typed and not whole):
        try:
            return _floats(text)
        except pa.ArrowInvalid:
            pass
    encoded = text.dictionary_encode().combine_chunks()
    rows = np.asarray(encoded.indices.fill_null(-1))
    distinct = _without_symbols(encoded.dictionary)
    readings = {mark: _in_notation(distinct, mark) for mark in decimal or ".,"}
    unread = {mark: np.isnan(reading) for mark, reading in readings.items()}
    best = min(readings, key=lambda mark: np.append(unread[mark], False)[rows].sum())
    cause = "has text among its numbers"
    table.refuse(name, np.append(unread[best], False)[rows], cause, "Correct or empty these cells.")
    fitting = [mark for mark in readings if not unread[mark].any()]
    if whole:
        fitting = [mark for mark in fitting if not (readings[mark] % 1).any()] or fitting[:1]
    if len(fitting) == 2 and not (table.typed and not matches(distinct, ",").any()):
        table.refuse(
            name,
            np.append(readings["."] != readings[","], False)[rows],
            "has numbers whose separator could mark decimals or thousands",
            "Give decimal='.' or decimal=','.",
        )
    if whole and table.typed and "." in readings and not matches(distinct, r",|\..*\.").any():
        fitting = ["."]
    return np.append(readings[fitting[0]], np.nan)[rows]


def is_numeric(values: pa.ChunkedArray) -> bool:
    """Whether a column is stored as numbers or booleans."""
    kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    return any(is_kind(values.type) for is_kind in kinds)


def _floats(values: pa.ChunkedArray) -> np.ndarray:
    if pa.types.is_decimal(values.type) or pa.types.is_float32(values.type):
        # By way of their digits, so that 4.99 does not become 4.98999977.
        values = values.cast(pa.string())
    return np.require(values.cast(pa.float64(), safe=False).to_numpy(), requirements="W")


def _without_symbols(text: pa.Array) -> pa.Array:
    """Booleans as 0 and 1, a plain minus sign, and no currency sign if there is only one."""
    for pattern, plain in (("(?i)^true$", "1"), ("(?i)^false$", "0"), ("\u2212", "-")):
        text = pc.replace_substring_regex(text, pattern, plain)
    signs = pc.unique(pc.replace_substring_regex(text, r"[^\p{Sc}]", "")).to_pylist()
    if len(set(signs) - {""}) == 1:
        text = pc.replace_substring_regex(text, r"[\s\p{Zs}]*\p{Sc}[\s\p{Zs}]*", "")
    # Accounts write a negative number as (4.99) or 4.99-.
    return pc.replace_substring_regex(text, r"^\((.*)\)$|^(.*\d)-$", r"-\1\2")


def _in_notation(text: pa.Array, decimal: str) -> np.ndarray:
    """`text` read with this decimal mark and any other mark for thousands; NaN where it fails."""
    group = f"[{_GROUPING}{',' if decimal == '.' else '.'}]"
    integer = rf"(\d+|[1-9]\d{{0,2}}({group}\d{{3}})+)"
    valid = matches(text, rf"^[-+]?({integer}([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d+)?$")
    plain = pc.replace_substring(pc.replace_substring_regex(text, group, ""), decimal, ".")
    return np.asarray(pc.if_else(valid, plain, None).cast(pa.float64()))


def read_flags(table: Table, name: str) -> np.ndarray:
    """A column of true and false, yes and no, or 1 and 0, as 1.0 and 0.0; NaN where missing."""
    text = pc.ascii_lower(without_missing(_flag_text(table, name)))
    true, false = (np.asarray(pc.is_in(text, pa.array(words))) for words in (_TRUE, _FALSE))
    other = np.asarray(text.is_valid()) & ~true & ~false
    table.refuse(name, other, "must be true or false", "Use true/false, yes/no or 1/0.")
    return np.where(true, 1.0, np.where(false, 0.0, np.nan))


def _flag_text(table: Table, name: str) -> pa.ChunkedArray:
    values = table.column(name)
    if is_text(values) or is_numeric(values):
        return values.cast(pa.string())
    return _as_text(table, name, values)


def read_attribute(table: Table, name: str, decimal: str | None) -> pd.Series:
    """Numbers if the column holds nothing else, and otherwise its text as categories."""
    codes, distinct = read_labels(table, name)
    text = pa.array(distinct).cast(pa.string())
    numeric = matches(text, r"^[-+]?([1-9][\d.,]*|0([.,]\d+)?)([eE][-+]?\d+)?$")
    if numeric.any() and (numeric | np.asarray(without_missing(text).is_null())).all():
        return pd.Series(read_numbers(table, name, decimal))
    text = pc.replace_substring_regex(text, "^(?i:true)$", "true")
    labels = pc.replace_substring_regex(text, "^(?i:false)$", "false").to_pylist()
    merged, categories = pd.factorize(np.array(labels, object))
    return pd.Series(pd.Categorical.from_codes(np.append(merged, -1)[codes], categories))
