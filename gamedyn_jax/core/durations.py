"""Columns of durations, on the scale of `Times`."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gamedyn_jax.core.columns import matches, parse_numbers, without_missing
from gamedyn_jax.core.errors import InputError
from gamedyn_jax.core.tables import Table, is_text
from gamedyn_jax.core.times import UNITS, Notation, microseconds_of, scaled, unit_size

# pandas' own parser drops commas, and misreads PT1.5H and `1 2:03:04`. Groups are named by unit.
_NUMBER = r"\d+(?:[.,]\d+)*"
_CLOCK = (
    r"^(?:(?P<d>-?\d+)(?:\s*(?:days?|d),?\s*\+?|[. ]))?"
    r"(?P<h>\d+):(?P<min>[0-5]\d):(?P<s>[0-5]\d(?:[.,]\d+)?)$"
)
_ISO = "^P(?:(?P<w>#)W)?(?:(?P<d>#)D)?(?:T(?:(?P<h>#)H)?(?:(?P<min>#)M)?(?:(?P<s>#)S)?)?$"
_WORDS = "".join(
    rf"(?:(?P<{unit}>{_NUMBER})\s*(?:{'|'.join(words)}),?\s*)?"
    for unit in ("w", "d", "h", "min", "s", "ms", "us", "ns")
    for words in [[w for w in UNITS if UNITS[w] == UNITS[unit]] + ["m"] * (unit == "min")]
)


def read_durations(
    table: Table, name: str, dated: bool, unit: str | None, notation: Notation
) -> np.ndarray:
    """Spans, or numbers in `unit`, else in that of the name (`length_min`), else the times'."""
    values = table.column(name)
    if pa.types.is_time(values.type):
        values = values.cast(pa.string())
    values = without_missing(values) if is_text(values) else values
    worded = is_text(values) and (
        2 * matches(values, r":|\d\s*[a-df-zA-DF-Z]").sum() > matches(values, r"[^0]").sum()
    )
    if not dated and (worded or unit or pa.types.is_duration(values.type)):
        raise InputError(f"Column {name!r} has a unit but the times have none. Give their `unit`.")
    if pa.types.is_duration(values.type):
        return microseconds_of(values.to_pandas())
    if worded:
        return _spans(table, name, values, notation.decimal)
    numbers = parse_numbers(table, name, values, notation.decimal)
    if not dated:
        return numbers
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name)]
    # `minutes_per_day` and `length_min` state a unit; `min_length` and `play_per_day` do not.
    named = [word for word in words if word in UNITS and len(word) > 2 and word.endswith("s")]
    named += [word for word in words[-1:] if word in UNITS and len(word) < 4 and word != "day"]
    unit = unit or next(iter(named), notation.unit if notation.size else None)
    if unit is None:
        raise InputError(
            f"Column {name!r} holds durations of no known unit. "
            "Give `duration_unit`: ms, s, min, h or D."
        )
    return scaled(numbers, unit_size(unit))


def _spans(table: Table, name: str, text: pa.ChunkedArray, decimal: str | None) -> np.ndarray:
    """`1:05:00`, `PT1.5H` and `1 h 5 min` in microseconds."""
    # pandas and Python write a negative span as whole days back and a time forward.
    negative = matches(text, "^-") & ~matches(text, r"^-\d+ days?,? \+?\d+:")
    text = pc.if_else(negative, pc.utf8_slice_codeunits(text, 1), text)
    lengths = np.where(matches(text, "^0$"), 0.0, np.nan)
    for pattern in (_CLOCK, _ISO.replace("#", _NUMBER), f"(?i)^{_WORDS}$"):
        parts = pc.extract_regex(text, pattern)
        for field in parts.type if parts.null_count < len(parts) else ():
            digits = pc.struct_field(parts, field.name)
            digits, mark = pc.if_else(pc.equal(digits, ""), None, digits), decimal
            if _WORDS not in pattern:  # Only there can a mark group thousands.
                digits, mark = pc.replace_substring(digits, ",", "."), "."
            term = scaled(parse_numbers(table, name, digits, mark), UNITS[field.name])
            lengths = np.where(np.isnan(term), lengths, np.nan_to_num(lengths) + term)
    bad = np.asarray(text.is_valid()) & np.isnan(lengths)
    table.refuse(name, bad, "has text that is not a duration", "Write them like 1:05:00.")
    return np.where(negative, -lengths, lengths)
