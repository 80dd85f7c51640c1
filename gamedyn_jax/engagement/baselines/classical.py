"""Classical baselines: a Poisson process, and the multivariate Hawkes process (EC.6, EC.7).

An event type is a behaviour combination, a category, or a pair of the two. Outside events excite
every type and are not scored. The sizes of positive marks do not depend on history. As in the
neural model, the likelihood is conditional on each player's first activity and counts silence up
to the end of observation; rates are per hour on a dated log.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
from jaxtyping import Array, Bool

from gamedyn_jax.core.devices import bucket, lanes, pad
from gamedyn_jax.core.display import progress_bar
from gamedyn_jax.core.errors import FitError, InputError
from gamedyn_jax.engagement.baselines import hawkes, metrics
from gamedyn_jax.engagement.baselines.constants import Constants
from gamedyn_jax.engagement.data.log import Log
from gamedyn_jax.engagement.data.outcomes import quantities
from gamedyn_jax.engagement.data.resolution import coarse_tick, spread_starts

MOST_TYPES = 32
MOST_CELLS = 100_000_000
MOST_STEPS = 300
# Half an imagined activity of every type keeps one that training never saw possible.
PRIOR_ACTIVITIES = 0.5

_across = jax.jit(hawkes.across)


@dataclass(frozen=True)
class ClassicalModel:
    """A fitted Hawkes process; a Poisson process where every jump is zero."""

    parameters: hawkes.Parameters
    constants: Constants
    grid: float
    trained_players: np.ndarray
    trained_until: np.ndarray

    @property
    def types(self) -> pd.DataFrame:
        """One row per event type: which marks are positive, and the category."""
        combination, category = _type_codes(self.constants)
        table = {name: combination >> bit & 1 > 0 for bit, name in enumerate(self.constants.means)}
        labels = np.array(list(self.constants.category_shares))
        frame = pd.DataFrame(table, index=range(len(combination)))
        return frame.assign(category=labels[category]) if len(labels) else frame

    def log_likelihood(self, log: Log, since: Any = None) -> pd.DataFrame:
        """player, events, time, marks, total: sums over each player's activities from `since`."""
        return self._score(self._spread(log), _internal(log, since))[0]

    def evaluate(self, log: Log, since: Any = None) -> pd.DataFrame:
        """target, metric, model, constant, on activities that the model was not trained on."""
        start = _internal(log, since)
        metrics.held_out(log, start, self.trained_players, self.trained_until)
        spread = self._spread(log)
        likelihood, shares = self._score(spread, start)
        combination, category = _type_codes(self.constants)
        constants, types = self.constants, self.types
        codes = pd.Index(log.labels).get_indexer(list(constants.category_shares))
        predictions = metrics.Predictions(
            start=self._expected_starts(spread, start) - self.grid / 2,
            marks={
                name: shares @ types[name].to_numpy() * mean / constants.positive_shares[name]
                for name, mean in constants.means.items()
            },
            combination=_likeliest(shares, combination),
            category=codes[_likeliest(shares, category)] if len(codes) else None,
        )
        return metrics.evaluation_table(log, start, likelihood, predictions, constants)

    def _spread(self, log: Log) -> Log:
        """On a coarse clock, starts are placed within their tick as for the neural model."""
        return replace(log, start=spread_starts(log, self.grid))

    def _score(self, log: Log, since: float) -> tuple[pd.DataFrame, np.ndarray]:
        """The likelihood, and each activity's type probabilities (EC.7)."""
        streams, stretches = _streams(log, self.constants), _gaps(log, since)
        rates, integral = (
            _unfold(x, len(log)) for x in _across(self.parameters, *streams, stretches)
        )
        rates = np.roll(rates, 1, axis=0)
        shares = rates / rates.sum(axis=1, keepdims=True)
        possible = _unfold(streams[0].source, len(log)) > 0
        scored = metrics.scored_activities(log, since)
        terms = {
            "events": scored.astype(int),
            "time": scored * np.log(rates.sum(axis=1)) - integral,
            "marks": scored
            * (np.log((shares * possible).sum(axis=1)) + self.constants.size_scores(log)),
        }
        sums = {name: np.add.reduceat(values, log.offsets[:-1]) for name, values in terms.items()}
        frame = pd.DataFrame({"player": log.players, **sums, "total": sums["time"] + sums["marks"]})
        return frame, shares

    def _expected_starts(self, log: Log, since: float) -> np.ndarray:
        """E[wait | wait < room] is the integral of 1 - F(wait) / F(room), F being its CDF."""
        streams, origin = _streams(log, self.constants), np.maximum(log.start, since)
        room = np.maximum(log.until[log.owner] - origin, 0)

        def chance(wait: np.ndarray) -> np.ndarray:
            _, integral = _across(self.parameters, *streams, _stretches(log, origin, origin + wait))
            return -np.expm1(-_unfold(integral, len(log)))

        unit, ever = self.constants.gap / 100, np.maximum(chance(room), 1e-30)
        log_room, following = np.log1p(room / unit), origin.copy()
        for node, weight in zip(*np.polynomial.legendre.leggauss(32), strict=True):
            wait = unit * np.expm1(log_room * (node + 1) / 2)
            following += weight / 2 * log_room * (unit + wait) * (1 - chance(wait) / ever)
        return np.roll(following, 1)


def fit_poisson(log: Log) -> ClassicalModel:
    """One constant rate for each event type, shared by all players."""
    constants = Constants.fit(log)
    base = _poisson_rates(log, constants)
    jump = np.zeros((len(base) + 1, len(base)))
    parameters = hawkes.Parameters._make([base, jump, jump + 1 / constants.gap])
    until = metrics.trained_until(log)
    return ClassicalModel(parameters, constants, coarse_tick(log), log.players, until)


def fit_hawkes(log: Log, progress: bool = True) -> ClassicalModel:
    """Maximum likelihood by L-BFGS, with a jump and a decay for every pair of types."""
    poisson = fit_poisson(log)
    base, _, decay = poisson.parameters
    log = poisson._spread(log)
    streams = _streams(log, poisson.constants)
    scored = metrics.scored_activities(log, -np.inf)
    following = np.roll(scored[:, None] & (_sources(log, poisson.constants) > 0), -1, axis=0)
    data = jax.device_put(_Data(*streams, _gaps(log, -np.inf), _fold(following)))
    # Every event begins with half an offspring, and outside events with a tenth of one.
    offspring = np.append(np.full(len(base), 0.5), 0.1)[:, None] * base / base.sum()
    origin = hawkes.Parameters(base / 2, offspring * decay, decay)
    shift = jax.tree.map(lambda values: np.zeros_like(values, jnp.result_type(float)), origin)
    # NumPy arrays are not weakly typed, so the second step needs no compilation of its own.
    state, losses = jax.device_get(_start(shift)), [np.inf] * 5
    with progress_bar(MOST_STEPS, "Hawkes", progress) as bar:
        for step in range(MOST_STEPS):
            shift, state, loss = _improve(shift, state, origin, data)
            losses.append(float(loss))
            if not np.isfinite(losses[-1]):
                raise FitError(f"The Hawkes likelihood is not finite at step {step + 1}.")
            if losses[-6] - losses[-1] < 2e-5:
                break
            bar.update()
    parameters = jax.tree.map(np.asarray, jax.jit(_shifted)(origin, shift))
    return replace(poisson, parameters=parameters)


class _Data(NamedTuple):
    activities: hawkes.Stream
    outside: hawkes.Stream
    gaps: hawkes.Stretches
    following: Bool[Array, "steps types lanes"]
    """The types that the activity which ends a gap may be; none for a player's last gap."""


_OPTIMISER = optax.lbfgs(memory_size=20)
_start = jax.jit(_OPTIMISER.init)


def _shifted(origin: hawkes.Parameters, shift: hawkes.Parameters) -> hawkes.Parameters:
    """Positive parameters from free ones. A jump follows its decay, which keeps its offspring."""
    base, offspring, decay = (jnp.exp(15 * jnp.tanh(values / 15)) for values in shift)
    return hawkes.Parameters(
        origin.base * base, origin.jump * offspring * decay, origin.decay * decay
    )


@jax.jit
def _improve(
    shift: hawkes.Parameters, state: optax.OptState, origin: hawkes.Parameters, data: _Data
) -> tuple[hawkes.Parameters, optax.OptState, Array]:
    def loss(shift: hawkes.Parameters) -> Array:
        parameters = _shifted(origin, shift)
        rates, integral = hawkes.across(parameters, data.activities, data.outside, data.gaps)
        scored = data.following.any(axis=1)
        rate = jnp.where(scored, (rates * data.following).sum(axis=1) / origin.base.sum(), 1)
        prior = PRIOR_ACTIVITIES * jnp.log(parameters.base / origin.base).sum()
        return -((jnp.log(rate) - integral).sum() + prior) / scored.sum()

    value, slope = optax.value_and_grad_from_state(loss)(shift, state=state)
    update, state = _OPTIMISER.update(slope, state, shift, value=value, grad=slope, value_fn=loss)
    return optax.apply_updates(shift, update), state, value


def _internal(log: Log, since: Any) -> float:
    return -np.inf if since is None else log.clock.floor(log.clock.time(since), log.start[0])


def _type_codes(constants: Constants) -> tuple[np.ndarray, np.ndarray]:
    """Each event type's behaviour combination and category."""
    labels = max(len(constants.category_shares), 1)
    types = labels << len(constants.means)
    if types > MOST_TYPES:
        raise InputError(
            f"This log's marks and categories make {types:,} event types, and the classical "
            f"models take {MOST_TYPES}. Read it with fewer marks or categories."
        )
    return np.divmod(np.arange(types), labels)


def _sources(log: Log, constants: Constants) -> np.ndarray:
    """(activities, types): each activity, shared equally among the types that it may be."""
    combination, category = _type_codes(constants)
    marks, labels = quantities(log), list(constants.category_shares)
    if set(marks) != set(constants.means) or (log.category is None) != (not labels):
        raise InputError(
            f"The model was fitted with the marks {list(constants.means)} and {len(labels)} "
            "categories. Read this log with the same columns."
        )
    if len(log) * len(combination) ** 2 > MOST_CELLS:
        raise InputError(
            f"With {len(combination)} event types, the classical models take "
            f"{MOST_CELLS // len(combination) ** 2:,} activities. Use log.select for a sample."
        )
    possible = np.ones((len(log), len(combination)), bool)
    for bit, name in enumerate(constants.means):
        values = marks[name][:, None]
        possible &= np.isnan(values) | ((values > 0) == (combination >> bit & 1))
    if log.category is not None:
        code = np.append(pd.Index(labels).get_indexer(log.labels), -1)[log.category][:, None]
        possible &= (code < 0) | (code == category)
    return possible / possible.sum(axis=1, keepdims=True)


def _poisson_rates(log: Log, constants: Constants) -> np.ndarray:
    """Activities with a missing mark are shared out by expectation-maximisation."""
    scored = _sources(log, constants)[metrics.scored_activities(log, -np.inf)]
    counts = np.ones(scored.shape[1])
    for _ in range(20):
        counts = counts * (scored.T @ (1 / (scored @ counts))) + PRIOR_ACTIVITIES
    return constants.rate * counts / counts.sum()


def _likeliest(shares: np.ndarray, code: np.ndarray) -> np.ndarray:
    return (shares @ np.eye(code.max() + 1)[code]).argmax(axis=1)


def _streams(log: Log, constants: Constants) -> tuple[hawkes.Stream, hawkes.Stream]:
    """The activities, and the outside events after an empty one for moments before any."""
    fresh = np.diff(log.owner, prepend=-1) > 0
    gap = np.where(fresh, 0, np.diff(log.start, prepend=0))
    times = _outside_times(log)
    real = np.arange(len(times) + 1) > 0
    between = np.append(0, np.diff(times, prepend=times[:1]))
    return (
        hawkes.Stream(_fold(fresh), _fold(gap), _fold(_sources(log, constants))),
        hawkes.Stream(_fold(~real), _fold(between), _fold(real[:, None].astype(float))),
    )


def _gaps(log: Log, since: float) -> hawkes.Stretches:
    """From each activity to the next, or to the end of observation, but not before `since`."""
    stop = np.roll(log.start, -1)
    stop[log.offsets[1:] - 1] = log.until
    return _stretches(log, np.clip(since, log.start, stop), stop)


def _stretches(log: Log, start: np.ndarray, stop: np.ndarray) -> hawkes.Stretches:
    outside = _outside_times(log)

    def moments(time: np.ndarray) -> hawkes.Moments:
        last = np.searchsorted(outside, time, side="left")
        since_outside = np.where(last > 0, time - np.append(0.0, outside)[last], 0.0)
        return hawkes.Moments(_fold(time - log.start), _fold(last), _fold(since_outside))

    return hawkes.Stretches(moments(start), moments(stop), _fold(stop - start))


def _outside_times(log: Log) -> np.ndarray:
    return np.empty(0) if log.calendar is None else log.calendar.time


def _fold(values: np.ndarray) -> Any:
    """(events, ...) to (steps, ..., lanes), padded with zeros."""
    width = lanes(cpu=64, accelerator=1024)
    padded = pad(values.T, bucket(len(values), smallest=4 * width))
    return np.moveaxis(padded.reshape(*padded.shape[:-1], width, -1), -1, 0)


def _unfold(values: Array, events: int) -> np.ndarray:
    flat = np.moveaxis(np.asarray(values, float), -1, 0)
    return flat.reshape(-1, *flat.shape[2:])[:events]
