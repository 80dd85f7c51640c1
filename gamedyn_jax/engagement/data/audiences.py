"""Whom outside events reach.

An audience is a frame of categories with a row per rule, indexed by event. A rule holds a `player`
id, values of attributes, or both, and an empty cell matches anyone. An event reaches the players
who match any of its rules, and everyone if it has none.
"""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd
import pyarrow as pa

from gamedyn_jax.core.columns import read_attribute, read_ids, spelling
from gamedyn_jax.core.errors import InputError
from gamedyn_jax.core.limits import check_limit
from gamedyn_jax.core.tables import Table
from gamedyn_jax.core.tables.table import plain


class Players(Protocol):
    """A log, or anything else with ids and a row of attributes for each."""

    @property
    def players(self) -> np.ndarray: ...

    @property
    def attributes(self) -> pd.DataFrame: ...


class Audiences(NamedTuple):
    """Players in groups, such that the same events reach all of a group."""

    group: np.ndarray
    """(players,) int32."""
    reached: np.ndarray
    """(groups, events) whether the event reaches the group. No two rows are equal."""


def read_rules(
    table: Table, player: str | None, attributes: Sequence[str], decimal: str | None
) -> pd.DataFrame:
    """Each row's rule."""
    if "player" in map(plain, attributes):
        raise InputError("`audience` names attributes. Give a column of ids as `player`.")
    rules = {name: _as_text(read_attribute(table, name, decimal)) for name in attributes}
    if player is not None:
        codes, ids = read_ids(table, player, required=False)
        rules["player"] = pd.Categorical.from_codes(codes, _spelt(ids.astype(str)))
    return pd.DataFrame(rules, index=range(table.size))


def by_event(rules: pd.DataFrame, event: np.ndarray) -> pd.DataFrame:
    """The audience that rows' `rules` make, in an order that the rows' own does not affect."""
    rules = rules.set_axis(event)
    rules = rules[~np.isin(event, event[rules.isna().all(axis=1)])]
    keys = np.array([*(rules[name].cat.codes for name in rules), rules.index])
    order = np.lexsort(keys)
    return rules.iloc[order[np.diff(keys[:, order], prepend=-2).any(axis=0)]]


def renumbered(audience: pd.DataFrame, kept: np.ndarray, events: int) -> pd.DataFrame:
    """The audience of the events at the positions `kept`, of so many `events`."""
    if audience.empty:
        return audience
    number = np.full(events, -1)
    number[kept] = np.arange(len(kept))
    event = number[audience.index]
    return audience.set_axis(event)[event >= 0].sort_index(kind="stable")


def groups_of(audience: pd.DataFrame, events: int, log: Players) -> Audiences:
    """Group the players of `log` by the events that reach them."""
    if audience.empty or not len(log.players):
        return Audiences(np.zeros(len(log.players), np.int32), np.ones((1, events), bool))
    rules = pd.DataFrame(
        {name: audience[name].cat.codes for name in audience.dropna(axis=1, how="all")}
    )
    values = pd.DataFrame({name: _codes(audience, name, log) for name in rules})
    # Players with the same values are matched once.
    profile = values.groupby(list(values), sort=False).ngroup().to_numpy()
    profiles = values.drop_duplicates()
    check_limit("audiences times events", len(profiles) * events, "Use fewer events at a time.")
    reached = np.tile(~np.isin(np.arange(events), rules.index), (len(profiles), 1))
    for _, alike in rules.groupby([rules[name].to_numpy() >= 0 for name in rules]):
        stated = alike.columns[alike.iloc[0] >= 0]
        pairs = pd.merge(
            pd.DataFrame(profiles[stated].to_numpy()).reset_index(names="profile"),
            pd.DataFrame(alike[stated].to_numpy(), alike.index).reset_index(names="event"),
        )
        reached[pairs["profile"], pairs["event"]] = True
    packed = np.packbits(reached, axis=1)
    _, first, group = np.unique(packed.view(f"V{packed.shape[1]}")[:, 0], True, True)
    return Audiences(group[profile].astype(np.int32), reached[first])


def warn_of_strangers(audience: pd.DataFrame, log: Players) -> None:
    """Name values that no player has. Of ids, some may be of players who never came."""
    for name in audience:
        named = audience[name].cat.codes.to_numpy()
        named = np.unique(named[named >= 0])
        unknown = np.setdiff1d(named, _codes(audience, name, log)) if len(named) else named
        if len(unknown) > (len(named) / 2 if name == "player" else 0):
            shown = ", ".join(map(repr, audience[name].cat.categories[unknown[:3]]))
            warnings.warn(
                f"{len(unknown):,} of the calendar's {len(named):,} values of {name!r} match no "
                f"player of the log: {shown}. Give one value a row, spelt as in the log, and "
                "leave the cell empty for everyone.",
                stacklevel=3,
            )


def described(audience: pd.DataFrame, events: int) -> list[str]:
    """Each event's audience in a few words."""

    def words(name: str, values: pd.Series) -> str:
        distinct = values.dropna().unique()
        if name == "player" or len(distinct) > 3:
            return f"{len(distinct):,} " + (
                "player(s)" if name == "player" else f"values of {name}"
            )
        return f"{name} {' or '.join(distinct)}"

    texts = {
        event: ", ".join(words(name, own[name]) for name in own.dropna(axis=1, how="all"))
        for event, own in audience.groupby(level=0)
    }
    return [texts.get(event, "everyone") for event in range(events)]


def _codes(audience: pd.DataFrame, name: str, log: Players) -> np.ndarray:
    """Each player's value as one of the audience's categories, or -1."""
    categories = audience[name].cat.categories
    if name == "player":
        return categories.get_indexer(_spelt(log.players.astype(str)))
    own = {plain(attribute): attribute for attribute in log.attributes}
    if plain(name) not in own:
        raise InputError(
            f"The calendar chooses players by {name!r}, which the log lacks. "
            f"Read the log with attributes=[{name!r}]."
        )
    values = _as_text(log.attributes[own[plain(name)]])
    return np.append(categories.get_indexer(values.categories), -1)[values.codes]


def _as_text(values: Any) -> pd.Categorical:
    """A column of numbers in one table may be text in the other, where it also holds words."""
    codes, distinct = pd.factorize(values, sort=True)
    text = [repr(x).removesuffix(".0") if isinstance(x, float) else x for x in distinct.tolist()]
    return pd.Categorical.from_codes(codes, _spelt(text))


def _spelt(text: Any) -> pd.Index:
    return pd.Index(spelling(pa.array(text, pa.string())).to_pandas(), dtype=str)
