"""Forecasts: simulated futures of every player, summed by player, by day and by segment."""

from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gamedyn_jax.core import devices
from gamedyn_jax.core.display import as_html, as_text
from gamedyn_jax.core.errors import InputError
from gamedyn_jax.core.limits import check_count
from gamedyn_jax.core.progress import progress_bar
from gamedyn_jax.core.sharding import ALONE, Devices, Workers
from gamedyn_jax.engagement.data.log import Log
from gamedyn_jax.engagement.data.resolution import id_hashes
from gamedyn_jax.engagement.fitted import drift
from gamedyn_jax.engagement.fitted.fitted import Fitted
from gamedyn_jax.engagement.fitted.state import State, checked, state_of
from gamedyn_jax.engagement.forecasting import summing
from gamedyn_jax.engagement.forecasting.reweighting import resampling
from gamedyn_jax.engagement.forecasting.rollout import Futures, Rollout, Side

_COUNT_CELLS = 1 << 25
"""`activity_counts` has no more cells than this, or 32 columns."""
_KEPT_CELLS = 1 << 25
"""A forecast keeps each path's sums, for `by`, if they are no more than this."""


@dataclass(frozen=True, eq=False, repr=False)
class Forecast:
    """What players will do. An activity counts, whole, on the day on which it starts."""

    players: pd.DataFrame
    """player, p_return, then the mean and 90% interval of activities, hours and each mark."""
    totals: pd.DataFrame
    """quantity, mean, low, high, over all players."""
    daily: pd.DataFrame
    """day, then the mean and 90% interval of active_players, activities, hours and each mark."""
    activity_counts: np.ndarray
    """(players, k): the share of paths with 0, 1, ... activities, and last with k - 1 or more."""
    horizon: Any
    paths: int
    simulated_events: int
    capped_paths: int
    """Paths that were cut short at `max_activities`."""
    _source: tuple[Fitted, State, Futures]
    _sums: np.ndarray | None
    """(quantities, paths, players)"""

    def by(
        self, segments: pd.DataFrame | pd.Series | Mapping[Any, Any] | np.ndarray
    ) -> pd.DataFrame:
        """Totals by segment: segment, quantity, mean, low, high.

        `segments` is a frame with `player` and `segment` columns, a mapping or series from ids to
        labels, or labels in the order of `players`. A very large forecast is simulated again.
        """
        fitted, _, futures = self._source
        codes, labels = segment_codes(segments, self.players["player"].to_numpy(), futures.workers)
        if self._sums is None:
            rollout, choose = Rollout(fitted.engine, futures), resampling(*self._source)
            sums = summing.by_group(rollout, extent(futures), codes, len(labels), choose)
            sums = sums[:, 0, :, 0].swapaxes(0, 1)
        else:
            sums = np.zeros((len(labels), *self._sums.shape[:-1]))
            np.add.at(sums, codes, np.moveaxis(self._sums, -1, 0))
            sums = futures.workers.total(sums)
        names = summing.quantities(fitted.engine.schema)
        return _summary(
            sums, pd.MultiIndex.from_product([labels, names], names=["segment", "quantity"])
        )

    def _facts(self) -> dict[str, object]:
        facts = {"players": len(self.players), "horizon": self.horizon, "paths": self.paths}
        for row in self.totals.itertuples():
            facts[row.quantity] = f"{row.mean:,.1f} (90%: {row.low:,.1f} to {row.high:,.1f})"
        return facts | ({"paths cut short": self.capped_paths} if self.capped_paths else {})

    def __repr__(self) -> str:
        return as_text("Forecast", self._facts())

    def _repr_html_(self) -> str:
        return as_html("Forecast", self._facts())


def segment_codes(
    segments: Any, players: np.ndarray, workers: Workers = ALONE
) -> tuple[np.ndarray, pd.Index]:
    """Each player's segment as a number, and the labels. Players left out form a NaN segment."""
    if isinstance(segments, pd.DataFrame):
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
    return codes[: len(players)], labels


def extent(futures: Futures) -> np.ndarray:
    """The earliest origin and the latest end among all hosts' players."""
    first, last = np.transpose(futures.workers.gather((futures.origin.min(), futures.end.max())))
    return np.array([first.min(), last.max()])


def _summary(draws: np.ndarray, index: pd.Index) -> pd.DataFrame:
    columns = zip(("mean", "low", "high"), summing.interval(draws), strict=True)
    return pd.DataFrame({name: values.ravel() for name, values in columns}, index).reset_index()


def _wide(names: list[str], draws: np.ndarray) -> dict[str, np.ndarray]:
    """Columns x, x_low and x_high for each of `names`, which label the first axis of `draws`."""
    mean, low, high = summing.interval(draws)
    parts = (("", mean), ("_low", low), ("_high", high))
    return {name + end: values[i] for i, name in enumerate(names) for end, values in parts}


def futures_of(
    state: State, end: np.ndarray, paths: int, seed: int, shocks: np.ndarray | None, most: int
) -> Futures:
    """Futures of every player from the end of their observation."""
    side = Side(state.memory, state.player, state.position, state.running)
    keys = id_hashes(state.players)
    return Futures([side], [state.calendar], state.until, end, keys, paths, seed, shocks, most)


def checked_sizes(paths: int, seed: int, most: int) -> tuple[int, int, int]:
    """Refuse bad settings before any work is done."""
    most = min(check_count("max_activities", most), 10_000_000)
    return check_count("paths", paths), check_count("seed", seed, least=0), most


def futures_ahead(
    fitted: Fitted,
    past: Log | State,
    horizon: Any,
    paths: int,
    seed: int,
    most: int,
    among: Devices = None,
) -> tuple[State, Futures]:
    """The players' states at the end of `past`, and the futures of their next `horizon`."""
    (paths, seed, most), workers = checked_sizes(paths, seed, most), Workers.of(among)
    if not isinstance(past, State):
        fitted.engine.scaler.check(past)
    span = fitted.engine.scaler.horizon(past.clock, horizon)
    state = (
        checked(fitted, past)
        if isinstance(past, State)
        else state_of(fitted, past, fitted.cast(past, np.inf))
    )
    share = span / (fitted.trained_until.max() - fitted.engine.scaler.opened)
    shocks = drift.shocks(fitted.drift, share, fitted.engine.spec.recency)
    return state, futures_of(state, state.until + span, paths, seed, shocks, most)._replace(
        workers=workers
    )


def _shares(counts: np.ndarray, widest: int) -> np.ndarray:
    """(players, k): the share of each player's paths with each count, and a last column of none."""
    counts = np.minimum(np.ceil(counts), widest - 1).astype(np.int64)
    width = counts.max() + 2
    cells = (counts + width * np.arange(len(counts))[:, None]).ravel()
    shares = np.bincount(cells, minlength=width * len(counts)) / counts.shape[1]
    return shares.reshape(-1, width)[:, :widest]


def forecast(
    fitted: Fitted, state: State, futures: Futures, horizon: Any, progress: bool
) -> Forecast:
    """Simulate `futures` and summarise them."""
    names, players = summing.quantities(fitted.engine.schema), len(state.players)
    rollout, edges = Rollout(fitted.engine, futures), state.clock.day_edges(*extent(futures))
    population = summing.Population(rollout, edges, np.zeros(players, int), 1)
    keep = futures.workers.total(players) * futures.paths * len(names) <= _KEPT_CELLS

    def summary(by_arm: np.ndarray) -> tuple[Any, np.ndarray]:
        sums = by_arm[:, 0]
        bar.update(sums.shape[1])
        columns = OrderedDict(p_return=(sums[0] > 0).mean(1)) | _wide(names, sums)
        kept = sums.swapaxes(1, 2).astype(np.float32) if keep else None
        return (columns, kept), _shares(sums[0], max(_COUNT_CELLS // players, 32))

    with progress_bar(players, "Forecasting", progress) as bar:
        blocks = summing.by_block(rollout, summary, population, resampling(fitted, state, futures))
    width = max(shares.shape[1] for _, (_, shares) in blocks)
    (by_player, sums), shares = summing.in_order(
        [(starts, (own, devices.pad(shares, width).T)) for starts, (own, shares) in blocks]
    )
    events, capped = futures.workers.total((rollout.events, rollout.capped))
    by_day = np.roll(population.sums()[:, 0, 0], 1, axis=0)
    return Forecast(
        players=pd.DataFrame({"player": state.players} | by_player),
        totals=_summary(by_day[1:].sum(1), pd.Index(names, name="quantity")),
        daily=pd.DataFrame(
            {"day": state.clock.show(edges[:-1]), **_wide(["active_players", *names], by_day)}
        ),
        activity_counts=shares.T,
        horizon=horizon,
        paths=futures.paths,
        simulated_events=int(events),
        capped_paths=int(capped),
        _source=(fitted, state, futures),
        _sums=sums,
    )
