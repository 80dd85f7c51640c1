"""Looking inside a fitted model: residuals, and one player's intensity and attention."""

from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from jaxtyping import Array
from scipy.special import softmax
from scipy.stats import kstest

from gamedyn_jax.core import compiler, devices
from gamedyn_jax.core.display import as_text
from gamedyn_jax.core.errors import InputError
from gamedyn_jax.engagement.analysis import scoring
from gamedyn_jax.engagement.analysis.scoring import Block
from gamedyn_jax.engagement.data.log import Log
from gamedyn_jax.engagement.engine import counting, replay
from gamedyn_jax.engagement.engine.replay import Engine
from gamedyn_jax.engagement.fitted.fitted import Fitted
from gamedyn_jax.engagement.process import likelihood
from gamedyn_jax.engagement.process.likelihood import Nodes
from gamedyn_jax.engagement.process.network.attention import Slots
from gamedyn_jax.engagement.process.network.network import Weights, build
from gamedyn_jax.engagement.process.quadrature import Rule
from gamedyn_jax.engagement.process.schema import NOTHING, OUTSIDE, Scales, Schema
from gamedyn_jax.engagement.process.spec import Spec

_GRID = 2000


class Residuals(NamedTuple):
    """Rescaled gaps, which are unit exponentials under the true model, and a test of that."""

    times: pd.DataFrame
    """player, time, residual, censored. Each player's closing silence is a censored gap."""
    statistic: float
    p_value: float
    """Of the Kolmogorov-Smirnov test."""

    @property
    def gaps(self) -> np.ndarray:
        """The gaps that are tested.

        Laid end to end, the players' rescaled times form one Poisson process, so a censored gap is
        added to the next player's first. Dropping it instead would favour short gaps.
        """
        elapsed = self.times["residual"].cumsum()[~self.times["censored"]]
        return np.diff(elapsed.to_numpy(), prepend=0)

    def __repr__(self) -> str:
        facts = {"gaps": len(self.gaps), "statistic": self.statistic, "p_value": self.p_value}
        return as_text("Residuals", facts)


class Attention(NamedTuple):
    """One player's intensity over time, and what each behaviour attends to at the end."""

    intensity: pd.DataFrame
    """time, intensity: activities per hour, or per unit of an undated log.

    With hidden levels it is given the day's count; `expected` is the rate foreseen the day before.
    """
    weights: pd.DataFrame
    """behaviour, time, kind, weight (the mean over slots), contribution (to the logit)."""

    def __repr__(self) -> str:
        sizes = {name: f"{len(frame):,} rows" for name, frame in self._asdict().items()}
        return as_text("Attention", sizes)


def residuals(fitted: Fitted, log: Log, since: float | None) -> Residuals:
    """Time rescaling (Appendix F.2)."""
    frames = []
    for block in scoring.assessed(fitted, log, since, since):
        stream, rows = block.stream, block.stream.rows
        ends = np.union1d(np.flatnonzero(rows.scored), stream.last)
        elapsed = np.cumsum(scoring.integrals(fitted, block, Rule()))[ends]
        residual = np.diff(elapsed, prepend=0)
        if block.counted is not None:
            residual = _with_quiet_periods(fitted.engine, block, ends, residual)
        columns = {
            "player": block.log.players[rows.player[ends]],
            "time": log.clock.show(_recorded(block)[ends]),
            "residual": residual,
            "censored": ~rows.scored[ends],
        }
        frames.append(pd.DataFrame(columns))
    result = Residuals(pd.concat(frames, ignore_index=True), np.nan, np.nan)
    if not len(gaps := result.gaps):
        raise InputError("There is no gap between activities to test. Give a longer log.")
    test = kstest(gaps, "expon")
    return result._replace(statistic=float(test.statistic), p_value=float(test.pvalue))


def _by_period(engine: Engine, block: Block) -> np.ndarray:
    """(2, periods, players): the chance of activity as it was before each period, and the mean."""
    assert block.counted is not None
    counter, shares = block.counted
    found = np.zeros((2, counter.length.max(), len(counter.first)))
    for run in counting.runs(engine, counter.raised(block.cast.effects[0]), shares):
        found[:, : len(run.active), run.players] = np.array([run.active, run.active + run.extra])[
            :, : found.shape[1]
        ]
    return found * (np.arange(found.shape[1])[:, None] < counter.length)


def _with_quiet_periods(
    engine: Engine, block: Block, ends: np.ndarray, within: np.ndarray
) -> np.ndarray:
    """The residuals of whole gaps, from those `within` the activity's period, given its count.

    The first gap of a period also outlasts the quiet periods before it, and its own might have
    been quiet too.
    """
    assert block.counted is not None
    counter, active = block.counted[0], np.pad(_by_period(engine, block)[0], ((0, 1), (0, 0)))
    player, activity = block.stream.rows.player[ends], block.stream.activity[ends]
    period = engine.scaler.periods.index(block.log.start)[activity] - counter.first[player]
    period = np.where(block.stream.rows.scored[ends], period, counter.length[player])
    after = np.where(np.diff(player, prepend=-1) == 0, np.roll(period, 1) + 1, 0)
    quiet = np.cumsum(np.pad(-np.log1p(-active), ((1, 0), (0, 0))), axis=0)
    whole = (
        quiet[period, player]
        - quiet[after, player]
        - np.log1p(active[period, player] * np.expm1(-within))
    )
    return np.where(period < after, within, whole)


def _recorded(block: Block) -> np.ndarray:
    """Each row's time, with activities at their recorded starts."""
    activity = block.stream.activity
    return np.where(activity >= 0, block.log.start[activity], block.stream.time)


@compiler.compiled("spec", older=True)
def _entries(
    weights: Weights, group: tuple[Any, ...], spec: Spec, schema: Schema, scales: Scales
) -> tuple[Slots, Array]:
    """The log weight and value with which each row's event enters the slots, and their rates."""
    network, (memory, row, player) = build(weights, spec, schema), group
    hidden = network.encode(
        memory, likelihood.event_of(row, scales), player, network.scaled(row.pacing, scales)
    )
    entry = network.attention.entry(hidden, row.kind)
    return entry, network.attention.rates(scales)[..., None] + 0 * entry.log_weight


def _weights(engine: Engine, block: Block) -> pd.DataFrame:
    stream, rows = block.stream, block.stream.rows
    events = np.flatnonzero((rows.kind != NOTHING) & ~rows.censored)
    group = devices.take((block.seen.memory, rows, devices.take(block.cast, rows.player)), events)
    weights = jax.device_put(engine.weights)
    entry, rates = devices.map_chunks(
        lambda part: _entries(weights, part, *engine.statics), group, 256
    )
    age = (stream.until[0] - stream.entered[events + 1]) / engine.scaler.unit
    log_weight = entry.log_weight - rates * age
    weight = softmax(np.pad(log_weight, ((0, 0), (0, 0), (0, 1))), -1)[..., :-1]
    weight = np.broadcast_to(weight, entry.value.shape)
    if engine.schema.levels:  # Outside events reach the marks through their multipliers alone.
        weight = weight.copy()
        weight[1:, engine.spec.slots :] = 0
    names = engine.schema.behaviours
    return pd.DataFrame(
        {
            "behaviour": np.repeat(names, len(events)),
            "time": block.log.clock.show(np.tile(_recorded(block)[events], len(names))),
            "kind": np.tile(
                np.where(rows.kind[events] == OUTSIDE, "outside", "activity"), len(names)
            ),
            "weight": (weight.sum(1) / max(weight.shape[1], 1)).ravel(),
            "contribution": (weight * entry.value).sum(1).ravel(),
        }
    )


def _intensity(engine: Engine, block: Block) -> pd.DataFrame:
    stream, rows, unit = block.stream, block.stream.rows, engine.scaler.unit
    risky = np.flatnonzero(rows.length > 0)
    ends = stream.time[risky]
    begins = ends - rows.length[risky].astype(float) * unit
    grid = np.linspace(block.log.start[0], block.log.until[0], _GRID)
    times = np.unique(np.concatenate([grid, ends, begins + (ends - begins) * 1e-3]))
    place = np.searchsorted(ends, times)
    inside = np.flatnonzero(times > np.append(begins, np.inf)[place])
    offset = ((times[inside] - begins[place[inside]]) / unit).astype(rows.length.dtype)[None]
    nodes = Nodes(risky[place[inside]], offset, offset)
    rates = np.zeros(len(times))
    rates[inside] = replay.at_nodes(engine, block.seen.assessment.hazard, rows, nodes)[1][0] / unit
    frame = pd.DataFrame({"time": block.log.clock.show(times), "intensity": rates})
    if rows.pacing is not None and block.counted is not None:
        rates[inside] /= rows.pacing.left[nodes.row] - offset[0]
        period = engine.scaler.periods.index(times) - block.counted[0].first[0]
        expected = _by_period(engine, block)[1, period, 0] / engine.scaler.periods.length
        frame = frame.assign(intensity=rates, expected=expected)
    return frame


def attention(fitted: Fitted, log: Log, player: Any) -> Attention:
    """The intensity over the player's history, and the attention weights at its end."""
    fitted.engine.scaler.check(log)
    chosen = log.players.astype(str) == str(player)
    if not chosen.any():
        raise InputError(f"The log has no player {player!r}. Its ids are in `log.players`.")
    block = next(scoring.assessed(fitted, log.select(chosen), None, np.inf, memories=True))
    return Attention(_intensity(fitted.engine, block), _weights(fitted.engine, block))
