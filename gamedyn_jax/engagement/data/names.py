"""Names for users' columns that cannot collide with the columns of results."""

from collections.abc import Sequence

from gamedyn_jax.core.errors import InputError

_RESULTS = "player time end open path hours duration activities active p_return events marks total"
_BESIDE_MARKS = "kind date day segment players cohort observed retention last_seen reason"
_RESERVED = {
    "mark": {*_RESULTS.split(), *_BESIDE_MARKS.split(), "active_players", "new_players"},
    "category": set(_RESULTS.split()),
    "calendar": {"player", "time", "kind", "hours", "activities"},
}
_SUFFIXES = ("", "_low", "_high", "_error")


def result_names(columns: Sequence[str], role: str, taken: Sequence[str] = ()) -> dict[str, str]:
    """Each column's name in results: its own, or with `_mark` added where that is in use."""
    if len(set(columns)) < len(columns):
        twice = next(name for name in columns if list(columns).count(name) > 1)
        raise InputError(f"Column {twice!r} is named twice. Give each column one role.")
    used = {name + suffix for name in (*_RESERVED[role], *taken) for suffix in _SUFFIXES}
    names = {}
    for column in columns:
        name = str(column)
        while any(name + suffix in used for suffix in _SUFFIXES):
            name += "_mark"
        used.update(name + suffix for suffix in _SUFFIXES)
        names[column] = name
    return names
