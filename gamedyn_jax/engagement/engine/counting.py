"""A log as counts by period, and the hidden chain run over them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array

from gamedyn_jax.core import compiler, devices
from gamedyn_jax.engagement.data.log import Log
from gamedyn_jax.engagement.data.periods import outages
from gamedyn_jax.engagement.engine.replay import Engine
from gamedyn_jax.engagement.engine.scaling import Profile, Scaler, real
from gamedyn_jax.engagement.process import chain
from gamedyn_jax.engagement.process.chain import NEVER, Chain, Cohort, Counts, Filtered
from gamedyn_jax.engagement.process.schema import Scales, Schema

OPEN_PERIODS = 3
"""So many of a state's last periods can still take rows that arrive late."""
STEPS = 16


def lanes() -> int:
    """How many players the chain advances side by side."""
    return devices.lanes(cpu=3 * devices.LANES, accelerator=1 << 16)


class Belief(NamedTuple):
    """What the chain makes of players' histories."""

    shares: np.ndarray
    """(states, players) in the period in which observation ends."""
    first: np.ndarray
    prior: np.ndarray
    counts: np.ndarray
    """The first open period, the shares before it, and (open periods, players) counts since."""


@dataclass(frozen=True, eq=False)
class Counter:
    """Players' activities and observation, in the periods and shares of `Periods.elapsed`."""

    cohort: Cohort
    first: np.ndarray
    """The period of each player's first count."""
    begin: np.ndarray
    end: np.ndarray
    low: np.ndarray
    high: np.ndarray
    """Each player's activities are those from `low` up to `high`."""
    period: np.ndarray
    """(activities,)"""
    carried: np.ndarray
    """(periods, players) counts from `first` on, besides those activities."""
    group: np.ndarray
    effect: np.ndarray
    """Each player's audience group, and the log of what else multiplies their rate."""
    base: int
    shifts: np.ndarray
    recorded: np.ndarray
    """From period `base` on: each audience group's shift, and the share that the log recorded."""

    @classmethod
    def of(cls, log: Log, scaler: Scaler) -> Self:
        """Every activity but each player's first, which is given."""
        profile, lost = Profile.of(log), outages(scaler.periods.returns(log))
        first = scaler.periods.index(profile.first)
        nothing = np.zeros((0, len(first)))
        return cls.resumed(log, scaler, (profile, first, nothing), np.ones(len(first), bool), lost)

    @classmethod
    def resumed(
        cls,
        log: Log,
        scaler: Scaler,
        start: tuple[Profile, np.ndarray, np.ndarray],
        skipped: np.ndarray,
        lost: dict[int, float],
    ) -> Self:
        """From a profile, `first` and `carried` on, without the first row of `skipped` players."""
        (profile, first, carried), end = start, scaler.periods.elapsed(log.until)
        index = np.arange(first.min(), int(end.max()) + 1)
        group, shifts = scaler.shifts(log, index)
        lost = lost | {int(period): share for period, share in scaler.outages}
        return cls(
            scaler.cohort(profile),
            first,
            np.maximum(scaler.after(profile.first), first),
            end,
            log.offsets[:-1] + skipped,
            log.offsets[1:],
            scaler.periods.index(log.start),
            carried,
            group,
            np.zeros(len(first)),
            int(index[0]),
            shifts[0],
            np.array([lost.get(period, 1.0) for period in index.tolist()]),
        )

    @classmethod
    def ahead(
        cls,
        cohort: Cohort,
        span: tuple[np.ndarray, np.ndarray],
        group: np.ndarray,
        shifts: np.ndarray,
    ) -> Self:
        """Periods to come, over a `span` of elapsed time. `shifts` begin with the earliest."""
        first, none = np.floor(span[0]).astype(np.int32), np.zeros(len(group), int)
        counted = none, none, none[:0], np.zeros((0, len(group)))
        return cls(
            cohort,
            first,
            *span,
            *counted,
            group,
            none,
            first.min(),
            shifts,
            np.ones(shifts.shape[1]),
        )

    @property
    def length(self) -> np.ndarray:
        """How many periods each player has, with the one that is under way."""
        return np.maximum(np.floor(self.end).astype(np.int32) - self.first, 0) + 1

    def take(self, players: np.ndarray | slice) -> Self:
        """Some players, who may repeat."""
        names = ("cohort", "first", "begin", "end", "low", "high", "carried", "group", "effect")
        return replace(self, **devices.take({name: getattr(self, name) for name in names}, players))

    def raised(self, effect: np.ndarray) -> Self:
        """The same counts, of players who have this timing effect."""
        return replace(self, effect=effect)

    def split(self, at: Any, row: np.ndarray) -> tuple[Self, Self]:
        """Before the elapsed time `at` and from then on, when each player's `row` comes next."""
        at, row = (
            np.clip(at, self.first, np.maximum(self.end, self.first)),
            np.clip(row, self.low, self.high),
        )
        later = replace(
            self, first=np.floor(at).astype(np.int32), low=row, carried=self.carried[:0]
        )
        return replace(self, end=at, high=row), replace(later, begin=np.maximum(self.begin, at))

    def cut(self, period: np.ndarray) -> tuple[Self, Self]:
        """`split` where each player's `period` begins."""
        player, own = self.activities()
        return self.split(
            period, self.low + np.bincount(player[own < period[player]], minlength=len(period))
        )

    def activities(self) -> tuple[np.ndarray, np.ndarray]:
        """Each counted activity's player and period."""
        sizes = self.high - self.low
        player = np.repeat(np.arange(len(sizes)), sizes)
        return player, self.period[np.arange(sizes.sum()) + (self.high - np.cumsum(sizes))[player]]

    def counts(self, width: int) -> Counts:
        """The players' periods, padded to `width`."""
        (player, period), players = self.activities(), len(self.first)
        cells = (period - self.first[player]).astype(np.int64) * players + player
        count = np.bincount(cells, minlength=width * players).reshape(-1, players).astype(real())
        count[: len(self.carried)] += self.carried
        period = self.first + np.arange(width)[:, None]
        place = np.minimum(period - self.base, len(self.recorded) - 1)
        share = np.minimum(self.end, period + 1) - np.maximum(self.begin, period)
        share = np.maximum(share * self.recorded[place], np.where(count > 0, 0.01, np.exp(NEVER)))
        shift = np.log(share.astype(real())) + self.shifts[self.group, place] + self.effect
        return Counts(count, shift.astype(real()), self.first, self.length)


def since(log: Log, scaler: Scaler, time: float | None) -> tuple[Counter, Counter]:
    """The log's counts before `time`, and from then on. With None, all come after."""
    whole = Counter.of(log, scaler)
    if time is None:
        return whole.split(whole.first, whole.low)
    earlier = np.bincount(log.owner[log.start < time], minlength=len(log.players))
    return whole.split(scaler.periods.elapsed(time), log.offsets[:-1] + earlier)


@compiler.compiled()
def _opening(weights: dict[str, Array], cohort: Cohort, schema: Schema, scales: Scales) -> Array:
    return Chain(weights, schema, scales).opening(cohort)


def opening(engine: Engine, cohort: Cohort) -> np.ndarray:
    """(states, players): the shares in which players begin."""
    weights, statics = engine.weights["chain"], engine.scaler.for_chain
    return devices.map_chunks(lambda own: _opening(weights, own, *statics), cohort, lanes())


@compiler.compiled()
def _forward(
    weights: dict[str, Array],
    inputs: tuple[Array, Array, Cohort, Counts],
    schema: Schema,
    scales: Scales,
) -> tuple[Filtered, Array]:
    own, (prior, shares, cohort, counts) = Chain(weights, schema, scales), inputs
    found = chain.forward(own, prior, cohort, counts)
    law = own.law(own.factor(cohort, counts.periods(), counts.shift))
    means = jnp.stack([(found.priors * x).sum(1) for x in (law.active, law.active * law.extra)])
    return found._replace(shares=jnp.where(counts.length[None] > 0, found.shares, shares)), means


class Run(NamedTuple):
    """The chain's view of some players' periods."""

    players: np.ndarray
    counts: Counts
    prior: np.ndarray
    shares: np.ndarray
    log_chance: np.ndarray
    """These three are as in `Filtered`."""
    active: np.ndarray
    extra: np.ndarray
    """(periods, players): before each period, the chance of activity, and the mean of any more."""
    priors: list[Array]
    """In pieces of periods, padded, and still on the device."""


def _width(counter: Counter) -> int:
    return -(-int(counter.length.max()) // STEPS) * STEPS


def _pieces(counts: Counts) -> Iterator[Counts]:
    """The counts in pieces of one shape."""
    count, shift, first, length = devices.pad(counts, lanes(), mode="edge")
    for begin in range(0, len(count), STEPS):
        cells = slice(begin, begin + STEPS)
        yield Counts(count[cells], shift[cells], first + begin, length - begin)


def runs(engine: Engine, counter: Counter, prior: np.ndarray | None = None) -> Iterator[Run]:
    """Filter the counts from `prior`, or from the opening shares, in pieces of one shape."""
    prior = opening(engine, counter.cohort) if prior is None else prior
    weights, statics = jax.device_put((engine.weights["chain"], engine.scaler.for_chain))
    order = np.argsort(-counter.length, kind="stable")
    for players in np.split(order, range(lanes(), len(order), lanes())):
        own = counter.take(players)
        counts = own.counts(_width(own))
        shares, cohort = devices.pad((prior[:, players], own.cohort), lanes(), mode="edge")
        before, parts, priors = shares, [], []
        for piece in _pieces(counts):
            found, means = _forward(weights, (before, shares, cohort, piece), *statics)
            before, shares = found.prior, found.shares
            parts.append((found.log_chance, means))
            priors.append(found.priors)
        ends, parts = devices.take(jax.device_get(((before, shares), parts)), slice(len(players)))
        log_chance, means = (np.concatenate(x, -2) for x in zip(*parts, strict=True))
        yield Run(players, counts, ends[0], ends[1], log_chance, means[0], means[1], priors)


def filtered(
    engine: Engine, counter: Counter, prior: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each player's last `prior` and `shares`, and the log probability of their counts."""
    players, *found = devices.join(
        [(r.players, r.prior, r.shares, r.log_chance.sum(0)) for r in runs(engine, counter, prior)]
    )
    return devices.take(tuple(found), np.argsort(players))


def believe(engine: Engine, counter: Counter, prior: np.ndarray | None = None) -> Belief:
    """Filter the counts to their end, and keep the last periods open."""
    first = np.maximum(counter.first + counter.length - OPEN_PERIODS, counter.first)
    earlier, later = counter.cut(first)
    moved = np.minimum(
        first - counter.first + np.arange(OPEN_PERIODS)[:, None], len(counter.carried)
    )
    later = replace(
        later, carried=np.take_along_axis(np.pad(counter.carried, ((0, 1), (0, 0))), moved, 0)
    )
    prior = filtered(engine, earlier, prior)[0]
    return Belief(filtered(engine, later, prior)[1], first, prior, later.counts(OPEN_PERIODS).count)


def shares_at(
    engine: Engine, log: Log, player: np.ndarray, at: np.ndarray, row: np.ndarray
) -> np.ndarray:
    """(states, moments): a `player`'s shares at the elapsed time `at`, just before `row`."""
    whole = Counter.of(log, engine.scaler)
    own = whole.take(player).split(at, row)[0]
    step, priors = own.length - 1, np.zeros((chain.states(engine.schema), len(player)), real())
    for run in runs(engine, whole):
        lane = pd.Index(run.players).get_indexer(player)
        every = np.concatenate(jax.device_get(run.priors))
        priors[:, lane >= 0] = every[step[lane >= 0], :, lane[lane >= 0]].T
    key = log.owner.astype(np.int64) << 32
    opens = np.searchsorted(key + whole.period, (player.astype(np.int64) << 32) + own.first + step)
    return filtered(engine, own.split(own.first + step, opens)[1], priors)[1]


@compiler.compiled()
def _expected(
    weights: dict[str, Array],
    shares: Array,
    inputs: tuple[Cohort, Counts],
    schema: Schema,
    scales: Scales,
) -> tuple[Array, Array]:
    """`shares` are of all paths, and beside them of those that have had no activity yet."""
    own, (cohort, counts) = Chain(weights, schema, scales), inputs
    factor = own.factor(cohort, counts.periods(), counts.shift)

    def step(shares: Array, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
        (every, quiet), (factor, youth) = shares, inputs
        (active,), (extra,) = own.law(factor[None])
        pairs = active * extra * (1 + extra * (1 + 1 / own.dispersion[0]) / 2)
        mean = own.mean(factor[None])[0]
        sums = jnp.stack([every * mean, every * active, quiet * active, every * pairs]).sum(1)
        return jnp.stack(
            [own.advance(every, youth), own.advance(quiet * (1 - active), youth)]
        ), sums

    return jax.lax.scan(step, shares.astype(float), (factor, own.youth(cohort, counts.periods())))


def expected(
    engine: Engine, counter: Counter, shares: np.ndarray
) -> Iterator[tuple[slice, np.ndarray]]:
    """Some players, and (4, periods, players) for each period from their `first` on.

    Those are the mean count, the chance of any activity, the chance of the first one, and the
    mean number of pairs of activities.
    """
    weights, statics = jax.device_put((engine.weights["chain"], engine.scaler.for_chain))
    for begin in range(0, len(counter.first), lanes()):
        own = counter.take(players := slice(begin, begin + lanes()))
        both, cohort = devices.pad(
            (np.stack([shares[:, players]] * 2), own.cohort), lanes(), mode="edge"
        )
        parts = []
        for piece in _pieces(own.counts(_width(own))):
            both, sums = _expected(weights, both, (cohort, piece), *statics)
            parts.append(sums)
        yield players, np.concatenate(jax.device_get(parts)).swapaxes(0, 1)[..., : len(own.first)]
