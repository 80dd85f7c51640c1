"""Forecasts: simulated futures of every player, summed by player, by day and by segment."""

from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gamedyn_jax.core import devices
from gamedyn_jax.core.devices import Tensor
from gamedyn_jax.core.display import as_html, as_text, progress_bar
from gamedyn_jax.core.errors import InputError
from gamedyn_jax.core.sharding import ALONE, Workers
from gamedyn_jax.engagement.fitted.fitted import Fitted
from gamedyn_jax.engagement.fitted.state import State
from gamedyn_jax.engagement.forecasting import newcomers as arriving
from gamedyn_jax.engagement.forecasting import summing
from gamedyn_jax.engagement.forecasting.futures import Futures, Settings, futures_of
from gamedyn_jax.engagement.forecasting.rollout import Rollout

_COUNT_CELLS = 1 << 25
"""`activity_counts` has no more cells than this, or 32 columns."""
_KEPT_CELLS = 1 << 25
"""A forecast keeps each path's sums, for `by`, if they are no more than this."""


@dataclass(frozen=True, eq=False, repr=False)
class Forecast:
    """What players will do. An activity counts, whole, on the day on which it starts."""

    players: pd.DataFrame
    """Known players: player, p_return, and the mean and interval of activities and each mark."""
    totals: pd.DataFrame
    """quantity, mean, low, high, over all players, and over any newcomers."""
    daily: pd.DataFrame
    """day, then the mean and interval of active_players, activities, hours and each mark.

    With newcomers it is the whole game, and has new_players: those who arrive on the day.
    """
    newcomers: pd.DataFrame | None
    """The part of `daily` that is theirs, if they were forecast."""
    activity_counts: np.ndarray
    """(players, k): the share of paths with 0, 1, ... activities, and last with k - 1 or more."""
    horizon: Any
    paths: int
    level: float
    """The share of paths that the intervals hold."""
    simulated_events: int
    capped_paths: int
    """Paths that were cut short at `max_activities`."""
    _source: tuple[Fitted, State, Futures]
    _sums: np.ndarray | None
    """(quantities, paths, starts)"""

    def by(
        self, segments: str | pd.DataFrame | pd.Series | Mapping[Any, Any] | np.ndarray
    ) -> pd.DataFrame:
        """Totals by segment: segment, quantity, mean, low, high.

        `segments` is an attribute's name, a frame with `player` and `segment` columns, a mapping or
        series from ids to labels, or labels in the order of `players`. Newcomers have attributes,
        and are otherwise the segment "newcomers". A very large forecast is simulated again.
        """
        (fitted, state, futures), known = self._source, len(self.players)
        codes, labels = segment_codes(segments, state, futures.workers, known)
        if self._sums is None:
            sums = summing.by_group(
                Rollout(fitted.engine, futures), futures.extent(), codes, len(labels)
            )
            sums = sums[:-1, 0, :, 0].swapaxes(0, 1)
        else:
            sums = np.zeros((len(labels), *self._sums.shape[:-1]))
            np.add.at(sums, codes, np.moveaxis(self._sums, -1, 0))
            sums = futures.workers.total(sums)
        names = summing.quantities(fitted.engine.schema)
        index = pd.MultiIndex.from_product([labels, names], names=["segment", "quantity"])
        return _summary(sums, index, self.level)

    def _facts(self) -> dict[str, object]:
        facts = {"players": len(self.players), "horizon": self.horizon, "paths": self.paths}
        if self.newcomers is not None:
            facts["new players"] = f"{self.daily['new_players'].sum():,.0f}, who are in the totals"
        for row in self.totals.itertuples():
            span = f"{100 * self.level:g}%: {row.low:,.1f} to {row.high:,.1f}"
            facts[row.quantity] = f"{row.mean:,.1f} ({span})"
        return facts | ({"paths cut short": self.capped_paths} if self.capped_paths else {})

    def __repr__(self) -> str:
        return as_text("Forecast", self._facts())

    def _repr_html_(self) -> str:
        return as_html("Forecast", self._facts())


def segment_codes(
    segments: Any, state: State, workers: Workers = ALONE, known: int | None = None
) -> tuple[np.ndarray, pd.Index]:
    """Each player's segment as a number, and the labels. Players left out form a NaN segment.

    Those after the first `known` are newcomers.
    """
    players = state.players[:known]
    if isinstance(segments, str):
        if segments not in state.attributes:
            raise InputError(
                f"The log has no attribute {segments!r}; it has {list(state.attributes)}. Name "
                "the column in `read_log(attributes=...)`."
            )
        segments, players = state.attributes[segments].to_numpy(), state.players
    elif isinstance(segments, pd.DataFrame):
        if not {"player", "segment"} <= set(segments):
            raise InputError("A frame of segments needs the columns `player` and `segment`.")
        segments = segments.set_index("player")["segment"]
    elif isinstance(segments, pd.Series) and segments.index.equals(pd.RangeIndex(len(players))):
        segments = segments.to_numpy()
    if isinstance(segments, pd.Series | Mapping):
        labels = pd.Series(segments).rename(index=str)
        if labels.index.has_duplicates or not labels.index.isin(players.astype(str)).any():
            raise InputError("Segments must name the forecast's players, each at most once.")
        segments = labels.reindex(players.astype(str))
    if np.ndim(segments) != 1 or len(segments) != len(players):
        raise InputError(f"Give one segment for each of the {len(players):,} players.")
    segments = pd.Series(segments)
    everyone = pd.concat([segments, *workers.gather(segments.drop_duplicates())])
    codes, labels = pd.factorize(everyone, sort=True, use_na_sentinel=False)
    if not workers.total(newcomers := len(state.players) - len(players)):
        return codes[: len(players)], labels
    return np.append(codes[: len(players)], [len(labels)] * newcomers).astype(int), pd.Index(
        [*labels, "newcomers"]
    )


def _summary(draws: np.ndarray, index: pd.Index, level: float) -> pd.DataFrame:
    columns = zip(("mean", "low", "high"), summing.interval(draws, level), strict=True)
    return pd.DataFrame({name: values.ravel() for name, values in columns}, index).reset_index()


def _shares(counts: Tensor, widest: int) -> Tensor:
    """(players, k): the share of each player's paths with each count, and a last column of none."""
    xp, (players, paths) = counts.__array_namespace__(), counts.shape
    width = min(devices.bucket(int(counts.max()) + 2, 8), widest)
    cells = xp.minimum(counts, width - 1).astype(int) + width * xp.arange(players)[:, None]
    return xp.bincount(cells.ravel(), minlength=width * players).reshape(-1, width) / paths


def forecast(
    fitted: Fitted,
    state: State,
    horizon: Any,
    settings: Settings,
    *,
    newcomers: Any,
    progress: bool,
) -> Forecast:
    """From a state to futures, their draws and sums, and frames."""
    engine, level, ids = fitted.engine, settings.level, state.players
    span, names = engine.scaler.horizon(state.clock, horizon), summing.quantities(engine.schema)
    if whole_game := newcomers is not False and newcomers is not None:
        state, futures = arriving.with_newcomers(fitted, state, span, newcomers, settings)
    else:
        futures = futures_of(fitted, state, state.until + span, settings)

    rollout, edges = Rollout(engine, futures), state.clock.day_edges(*futures.extent())
    starts = len(state.players)
    population = summing.Population(rollout, edges, 1 * (np.arange(starts) >= len(ids)), 2)
    keep = futures.workers.total(starts) * futures.paths * len(names) <= _KEPT_CELLS

    def summary(by_arm: np.ndarray) -> tuple[Any, np.ndarray]:
        sums = by_arm[:, 0]
        bar.update(sums.shape[1])
        columns = OrderedDict(p_return=(sums[0] > 0).mean(1)) | summing.wide(names, sums, level)
        kept = sums.swapaxes(1, 2).astype(np.float32) if keep else None
        return (columns, kept), _shares(sums[0], max(_COUNT_CELLS // starts, 32))

    with progress_bar(starts, "Forecasting", progress) as bar:
        blocks = summing.by_block(rollout, summary, population)
    width = max(shares.shape[1] for _, (_, shares) in blocks)
    (by_player, sums), shares = summing.in_order(
        [(places, (own, devices.pad(shares, width).T)) for places, (own, shares) in blocks]
    )
    by_player, shares = devices.take((by_player, shares), slice(len(ids)))
    events, capped = futures.workers.total((rollout.events, rollout.capped))
    by_day = np.roll(population.sums()[:, 0], 1, axis=0)

    def daily(sums: np.ndarray) -> pd.DataFrame:
        columns = summing.wide(["active_players", *names], sums, level)
        return pd.DataFrame({"day": state.clock.show(edges[:-1])} | columns | arrivals)

    arrivals = {}
    if whole_game:
        arrivals = summing.wide(
            ["new_players"], arriving.installs(fitted, state, futures, edges)[None], level
        )
    return Forecast(
        players=pd.DataFrame({"player": ids} | by_player),
        totals=_summary(by_day[1:].sum((1, 2)), pd.Index(names, name="quantity"), level),
        daily=daily(by_day.sum(1)),
        newcomers=daily(by_day[:, 1]) if whole_game else None,
        activity_counts=shares.T,
        horizon=horizon,
        paths=futures.paths,
        level=level,
        simulated_events=int(events),
        capped_paths=int(capped),
        _source=(fitted, state, futures),
        _sums=sums,
    )
