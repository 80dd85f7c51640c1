"""The value of playing a level, `u = M + delta V` (Eq. 15 to 22), for a list of decisions.

Decisions are sorted by level and solved in tiles. A bounded player imagines one path: beliefs roll
forward on imagined efficiencies, then values recurse backward. Within a tile both loops run over
the game's own levels, so that everything that depends on the level alone is a scalar. Derivatives
with respect to the parameters travel with the backward loop: a gradient costs about a third more
than a value, and its memory does not grow with the look-ahead.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Float, Int

from gamedyn_jax.core.devices import fitting_in_memory, lanes
from gamedyn_jax.progression.process import rational
from gamedyn_jax.progression.process.beliefs import Beliefs, observe, predict
from gamedyn_jax.progression.process.parameters import Parameters, is_traced
from gamedyn_jax.progression.process.spec import Spec
from gamedyn_jax.progression.process.utility import (
    MAX_LOG_OPERATIONS,
    MAX_LOG_UTILITY,
    Flow,
    Tastes,
    at_level,
    expected_flow,
    imagined_flow,
    option_value,
    play_probability,
)

TILE = 128
# What the rest of the game is taken to be worth at most, when the parameters are not known yet.
ASSUMED_VALUE = 100.0
# The weight of the first level that a rough look-ahead leaves out.
ROUGH_WEIGHT = 0.05
# Arrays that are held for each imagined level: of one path, of each unit of a rational class's
# width, and how many times as many when the loops themselves are differentiated.
PATH_COPIES, RATIONAL_COPIES, REVERSE_COPIES = 4, 8, 16


class States(NamedTuple):
    """What players know at their decisions, in order of level and padded to whole tiles.

    `step` is the paper's t, the level minus the warm-up; padding has one more than the last.
    `beliefs` have one row, or one per class. Decisions at one level share their `count`.
    """

    beliefs: Beliefs
    step: Int[Array, " decisions"]
    log_points: Float[Array, " steps"]


class Lookahead(NamedTuple):
    """How far ahead a player looks; static under `jax.jit`.

    Attributes:
        length: How many levels a player looks at, the present one included.
        rough: Whether the last level looked at, if it is worth playing, is taken to repeat for
            ever. That makes a short look-ahead nearly right, and each level a fifth dearer.
    """

    length: int
    rough: bool = False


def lookahead_for(spec: Spec, steps: int, parameters: Parameters | None = None) -> Lookahead:
    """The look-ahead for a game of `steps` levels after the warm-up."""
    return Lookahead(lookahead_length(spec, steps, parameters))


def lookahead_length(spec: Spec, steps: int, parameters: Parameters | None = None) -> int:
    """How many levels, the present one included, keep the rest worth under `spec.tolerance`."""
    if spec.attempts:
        return steps  # All players imagine the same future, which is solved once.
    length = _levels_until(spec.tolerance / ASSUMED_VALUE, spec, steps)
    if spec.discount and length < steps and parameters is not None and not is_traced(parameters):
        bound = max(_value_bound(parameters, spec, steps), ASSUMED_VALUE)
        while length < _levels_until(spec.tolerance / bound, spec, steps):
            length *= 2
    return min(length, steps)


def search_lookahead(spec: Spec, steps: int) -> Lookahead:
    """The look-ahead to search for the mode by: a rough one, where that halves the look-ahead."""
    exact, short = lookahead_length(spec, steps), _levels_until(ROUGH_WEIGHT, spec, steps)
    return (
        Lookahead(short, rough=True)
        if 2 * short <= exact and not spec.attempts
        else Lookahead(exact)
    )


def _levels_until(weight: float, spec: Spec, steps: int) -> int:
    """How many of `steps` levels it takes for the discount to fall to `weight`."""
    if spec.discount in (0, 1):
        return steps if spec.discount else 1
    return min(math.ceil(math.log(weight) / math.log(spec.discount)), steps)


def _value_bound(parameters: Parameters, spec: Spec, steps: int) -> float:
    """An upper bound on V anywhere: every level at its best operations, then completion."""
    given = parameters.by_class(spec)
    tastes: Any = dict(zip(given, np.broadcast_arrays(*given.values()), strict=True))
    best = 0.0
    for step in np.linspace(1, steps, 17):
        gain = np.minimum(at_level(tastes, "gain", step), MAX_LOG_UTILITY)
        ratio = np.clip(gain - at_level(tastes, "cost", step), 0, MAX_LOG_OPERATIONS)
        enjoyed = ratio if spec.utility == "log" else np.exp(ratio)
        flow = np.exp(gain) * enjoyed + at_level(tastes, "accomplishment", step)
        best = max(best, float(flow.max()))
    return (best + 0.4) / (1 - spec.discount) + float(np.abs(tastes.get("completion", 0)).max())


def tile_bytes(spec: Spec, steps: int, lookahead: Lookahead) -> int:
    """About the working memory of one tile's values and gradient."""
    if any(spec.rational):
        return 4 * TILE * spec.width * lookahead.length * RATIONAL_COPIES
    return 4 * TILE * spec.classes * min(steps, lookahead.length + TILE) * PATH_COPIES


def tiles_together(spec: Spec, steps: int, lookahead: Lookahead) -> int:
    """How many tiles to solve at once: one on a CPU, and elsewhere what memory allows."""
    return lanes(1, fitting_in_memory(tile_bytes(spec, steps, lookahead)))


def tastes_of(parameters: Parameters, spec: Spec, player: Any = None) -> Tastes:
    """Parameters as `(classes, 1)` columns, or `(classes, decisions)` where they vary by player.

    `bias` is what a class adds to imagined log efficiency: per unit of `Delta / sigma` if it is
    bounded, and otherwise as it stands. Only rational classes need `variance` beyond that.
    """

    def by_decision(value: Array) -> Array:
        return value[:, None] if value.ndim == 1 else jnp.take(value.T, player, 1, mode="clip")

    if spec.shared_tastes:
        variance, share = jnp.broadcast_arrays(parameters.variance, parameters.share)
        pooled = (variance * share).sum(-1, keepdims=True)
        parameters = parameters._replace(variance=jnp.broadcast_to(pooled, variance.shape))
    unused = ("share", "baseline", "persistence")
    tastes = {n: by_decision(getattr(parameters, n)) for n in spec.names if n not in unused}
    if "optimism" in tastes:
        scale = jnp.where(_column(spec, "bounded"), jnp.sqrt(tastes["variance"]), 1)
        tastes["bias"] = jnp.where(np.array(spec.biased)[:, None], tastes["optimism"] * scale, 0)
        del tastes["optimism"]
    return tastes


def _column(spec: Spec, kind: str) -> np.ndarray:
    return (np.array(spec.expectations) == kind)[:, None]


def play_values(
    tastes: Tastes, states: States, spec: Spec, lookahead: Lookahead
) -> Float[Array, "classes decisions"]:
    """`u` for each class at each decision, without level effects."""
    chex.assert_shape(list(states.beliefs), ({1, spec.classes}, len(states.step)))
    chex.assert_is_divisible(len(states.step), TILE)
    if len(set(spec.rational)) == 2:
        return _mixed_values(tastes, states, spec, lookahead)
    if spec.rational[0]:
        solve = partial(rational.play_values, spec=spec, length=lookahead.length)
        return _over_tiles(
            jax.checkpoint(solve),
            tastes,
            states,
            tiles_together(spec, len(states.log_points), lookahead),
        )
    return _bounded_values(_without(tastes, "variance"), states, spec, lookahead)


def _without(tastes: Tastes, name: str) -> Tastes:
    return {key: value for key, value in tastes.items() if key != name}


def _mixed_values(tastes: Tastes, states: States, spec: Spec, lookahead: Lookahead) -> Array:
    """Solve the rational classes and the others apart."""
    groups = [np.flatnonzero(np.array(spec.rational) == flag) for flag in (False, True)]
    values = []
    for group in groups:
        kinds = tuple(spec.expectations[index] for index in group)
        part = replace(spec, classes=len(group), expectation=kinds)
        own, beliefs = jax.tree.map(
            lambda rows, group=group: rows[group] if len(rows) > 1 else rows,
            (tastes, states.beliefs),
        )
        values.append(play_values(own, states._replace(beliefs=beliefs), part, lookahead))
    return jnp.concatenate(values)[np.argsort(np.concatenate(groups))]


def present_flow(tastes: Tastes, states: States, spec: Spec) -> Flow:
    """The terms of `M` for the level being decided on, each `(classes, decisions)`."""
    step = states.step[None]
    log_points = jnp.take(states.log_points, step - 1, mode="clip")
    log_operations = _imagine(tastes, states.beliefs, log_points, spec)
    variance = tastes["variance"] * predict(states.beliefs)[1]
    return jax.tree.map(
        lambda expected, imagined: jnp.where(np.array(spec.rational)[:, None], expected, imagined),
        expected_flow(tastes, step, log_operations, variance, spec),
        imagined_flow(tastes, step, log_operations, spec),
    )


def _imagine(tastes: Tastes, beliefs: Beliefs, log_points: Array, spec: Spec) -> Array:
    """The log operations that a player imagines for the next level."""
    mean, spread = predict(beliefs)
    if "bias" in tastes:
        bounded = _column(spec, "bounded")
        scale = jnp.sqrt(spread) if bounded.all() else jnp.where(bounded, jnp.sqrt(spread), 1)
        mean = mean + tastes["bias"] * scale
    return jnp.clip(log_points - mean, -MAX_LOG_OPERATIONS, MAX_LOG_OPERATIONS)


def _over_tiles(solve: Callable, tastes: Tastes, states: States, together: int) -> Any:
    """Apply `solve` to each tile, `together` at a time, and join its `(classes, TILE)` results."""

    def split(rows: Array) -> Array:
        return jnp.moveaxis(rows.reshape(*rows.shape[:-1], -1, TILE), -2, 0)

    def solve_tile(tile: tuple[Tastes, Beliefs, Array]) -> Any:
        return solve(tastes | tile[0], States(*tile[1:], states.log_points))

    varying = {name: value for name, value in tastes.items() if value.shape[1] > 1}
    tiles = jax.tree.map(split, (varying, states.beliefs, states.step))
    results = lax.map(solve_tile, tiles, batch_size=together if together > 1 else None)
    return jax.tree.map(lambda rows: jnp.moveaxis(rows, 0, 1).reshape(rows.shape[1], -1), results)


def _solve_tile(
    tastes: Tastes,
    tile: States,
    spec: Spec,
    lookahead: Lookahead,
    *,
    names: tuple[str, ...],
    fixed: bool,
) -> tuple[Array, Tastes]:
    """Eq. 19 to 21 for one tile: `u`, and its derivatives by the parameters in `names`.

    With `fixed`, the loops have a static length, as reverse differentiation and batching need.
    Otherwise they cover just the levels that matter to this tile.
    """
    steps, length = len(tile.log_points), lookahead.length
    step = tile.step[None]
    first, until = tile.step[0], jnp.minimum(step + length - 1, steps)
    # Whoever decides on a level decided on all before it, so a tile spans under TILE levels.
    capacity = min(steps, length + TILE)
    trips = capacity if fixed else jnp.where(step <= steps, until - first + 1, 0).max()
    # Zeros are made from the data so that, under `shard_map`, they vary as the data do.
    zeros = jnp.broadcast_to(0 * tile.beliefs.last, (spec.classes, TILE))
    start = jax.tree.map(lambda rows: rows + zeros, tile.beliefs)
    start = start._replace(count=tile.beliefs.count[:, :1])

    def advance(index: Array, tastes: Tastes, beliefs: Beliefs) -> tuple[Beliefs, Array]:
        log_points = jnp.take(tile.log_points, first + index - 1, mode="clip")
        log_operations = _imagine(tastes, beliefs, log_points, spec)
        begun = first + index >= step
        imagined = jnp.where(begun, log_points - log_operations, beliefs.last)
        return observe(beliefs, imagined, begun), log_operations

    def forward(index: Array, carry: tuple) -> tuple:
        beliefs, slopes, path, path_slopes = carry
        if "bias" in names:

            def move(bias: Array, moments: tuple) -> tuple:
                moved, ahead = advance(
                    index, tastes | {"bias": bias}, Beliefs(beliefs.count, *moments)
                )
                return moved[1:], ahead

            bias = tastes["bias"]
            _, (slopes, slope) = jax.jvp(move, (bias, beliefs[1:]), (0 * bias + 1, slopes))
            path_slopes = lax.dynamic_update_index_in_dim(path_slopes, slope, index, 0)
        beliefs, log_operations = advance(index, tastes, beliefs)
        path = lax.dynamic_update_index_in_dim(path, log_operations, index, 0)
        return beliefs, slopes, path, path_slopes

    empty = jnp.broadcast_to(zeros, (capacity, *zeros.shape))
    *_, path, path_slopes = lax.fori_loop(0, trips, forward, (start, (zeros,) * 5, empty, empty))

    def backward(index: Array, carry: tuple[Array, Tastes]) -> tuple[Array, Tastes]:
        value, slopes = carry
        index = trips - 1 - index
        level = first + index
        log_operations = lax.dynamic_index_in_dim(path, index, keepdims=False)

        def flow(name: str, changed: Array) -> Array:
            if name == "bias":
                return imagined_flow(tastes, level, changed, spec).total
            own = tastes | {name: changed}
            ending = jnp.where(level == steps, own.get("completion", 0.0), 0)
            return imagined_flow(own, level, log_operations, spec).total + spec.discount * ending

        def flow_slope(name: str) -> Array:
            if name == "bias":
                at = log_operations
                change = lax.dynamic_index_in_dim(path_slopes, index, keepdims=False)
            else:
                at, change = tastes[name], 0 * tastes[name] + 1
            return jax.jvp(partial(flow, name), (at,), (change,))[1]

        within = (level >= step) & (level <= until)
        future = jnp.where(level < until, spec.discount * option_value(value), 0)
        carried = spec.discount * play_probability(value)
        now, weight = flow("gain", tastes["gain"]), jnp.ones(())
        if lookahead.rough:
            repeats = (level == until) & (level < steps) & (now > 0)
            weight = jnp.where(repeats, 1 / (1 - spec.discount), weight)
        return jnp.where(within, weight * now + future, value), {
            name: jnp.where(within, weight * flow_slope(name) + carried * slope, slope)
            for name, slope in slopes.items()
        }

    return lax.fori_loop(0, trips, backward, (zeros, dict.fromkeys(names, zeros)))


def _solve(
    tastes: Tastes, states: States, spec: Spec, lookahead: Lookahead, names: tuple[str, ...]
) -> tuple[Array, Tastes]:
    together = tiles_together(spec, len(states.log_points), lookahead)
    tile = partial(_solve_tile, spec=spec, lookahead=lookahead, names=names, fixed=lanes(1, 2) > 1)
    return _over_tiles(tile, tastes, states, together)


@partial(jax.custom_jvp, nondiff_argnums=(2, 3))
def _bounded_values(tastes: Tastes, states: States, spec: Spec, lookahead: Lookahead) -> Array:
    return _solve(tastes, states, spec, lookahead, ())[0]


@partial(_bounded_values.defjvp, symbolic_zeros=True)
def _bounded_values_jvp(
    spec: Spec,
    lookahead: Lookahead,
    primals: tuple[Tastes, States],
    tangents: tuple[Tastes, States],
) -> tuple[Array, Any]:
    def moves(tangent: Any) -> bool:
        return not isinstance(tangent, SymbolicZero)

    if not any(map(moves, jax.tree.leaves(tangents[1]))):
        names = tuple(name for name, tangent in tangents[0].items() if moves(tangent))
        values, slopes = _solve(*primals, spec, lookahead, names)
        return values, sum(slopes[name] * tangents[0][name] for name in names)

    # The points or the beliefs move too: differentiate through the loops themselves.
    leaves, structure = jax.tree.flatten(primals)
    moving = {i: tangent for i, tangent in enumerate(jax.tree.leaves(tangents)) if moves(tangent)}
    solve = partial(_solve_tile, spec=spec, lookahead=lookahead, names=(), fixed=True)
    kept = REVERSE_COPIES * tile_bytes(spec, len(primals[1].log_points), lookahead)
    together = lanes(8, fitting_in_memory(kept))

    def values_at(moved: dict[int, Array]) -> Array:
        inputs = jax.tree.unflatten(
            structure, [moved.get(i, leaf) for i, leaf in enumerate(leaves)]
        )
        return _over_tiles(jax.checkpoint(solve), inputs[0], inputs[1], together)[0]

    return jax.jvp(values_at, ({i: leaves[i] for i in moving},), (moving,))
