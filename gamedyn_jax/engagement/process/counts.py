"""Draws each path's counts from the hidden chain, ahead of the network that places them."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, UInt32

from gamedyn_jax.core import compiler, devices
from gamedyn_jax.core.devices import Tensor
from gamedyn_jax.core.sharding import Workers
from gamedyn_jax.engagement.process import chain, hashing
from gamedyn_jax.engagement.process.chain import Chain, Cohort, Law
from gamedyn_jax.engagement.process.network.laws import count_up
from gamedyn_jax.engagement.process.schema import Scales, Schema

COUNT_BITS = 14
NONE = (1 << 31) - 1
"""A table's entry is the next period with activity, then `COUNT_BITS` of its count; or this."""


class Start(NamedTuple):
    """Where players stand in the chain when their paths begin."""

    shares: Float[Tensor, "states starts"]
    cohort: Cohort
    period: Int[Tensor, " starts"]
    rest: Float[Tensor, " starts"]
    """The log of the share of that period which is still to come."""
    variant: Int[Tensor, " starts"]
    """Which events reach them, as a row of `Conditions.shifts`."""
    rank: Int[Tensor, " starts"]
    """A newcomer comes only in the scenarios with more arrivals in that period; else -1."""


class Conditions(NamedTuple):
    """What multiplies everyone's counts. Tables are flat, so that few sizes need compiling."""

    shifts: Float[Tensor, " variants*scenarios*periods"]
    arrivals: Int[Tensor, " scenarios*periods"]
    base: Int[Tensor, ""]
    """The tables' first period."""
    periods: Int[Tensor, ""]
    scenarios: Int[Tensor, ""]


class Order(NamedTuple):
    """The paths to draw. Arrays of starts hold all of the first arm's, then all of the second's."""

    starts: Start
    effect: Float[Tensor, " starts"]
    key: UInt32[Tensor, " keys"]
    sizes: Int[Tensor, "5 1"]
    """The first job, the number of jobs, paths per start, the table's periods, and its stride."""


def chunk() -> int:
    """How many paths are drawn side by side."""
    return devices.lanes(cpu=1 << 10, accelerator=1 << 18)


def _search(cumulative: Array, width: int, row: Array, uniform: Array) -> Array:
    """In each `row` of a flat table, the first place whose cumulative share exceeds `uniform`."""
    place = jnp.zeros_like(row)
    for bit in reversed(range((width - 1).bit_length())):
        trial = place + (1 << bit)
        passed = cumulative[row * width + jnp.minimum(trial, width) - 1] <= uniform
        place = jnp.where(passed & (trial < width), trial, place)
    return place


def _count(law: Law, dispersion: Array, uniforms: Array) -> Int[Array, " jobs"]:
    active = uniforms[0] < law.active
    spread = jnp.sqrt(law.extra * (1 + law.extra / dispersion))
    lowest = jnp.maximum(jnp.floor(law.extra - 6 * spread), 0)
    mass = jnp.exp(chain.log_extra(lowest, law.extra, dispersion))
    largest = jnp.minimum(law.extra + 30 * spread + 20, (1 << COUNT_BITS) - 3)
    more = law.extra / (law.extra + dispersion)
    extra = count_up(uniforms[1] * active, (lowest, mass), more, dispersion, largest)
    return jnp.where(active, 1 + jnp.minimum(extra, largest).astype(jnp.int32), 0)


def _draw(
    own: Chain, table: Array, order: Order, conditions: Conditions, seed: Array
) -> tuple[Array, Array]:
    """The table with these jobs' entries, and for each of them whether anything happens."""
    (first, jobs, paths, periods, stride), width = order.sizes[:, 0], chain.states(own.schema)
    arms, size = len(order.effect) // len(order.key), chunk()
    moves, shares = (jnp.cumsum(x, 1).ravel() for x in (own.moves, order.starts.shares.T))

    def piece(number: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        (table, busy), (begin, arm) = carry, jnp.divmod(number, arms)
        job = jnp.minimum(begin * size + jnp.arange(size, dtype=jnp.int32), jobs - 1)
        path, key, index = job % paths, order.key[job // paths], job // paths + arm * len(order.key)
        start, effect = jax.tree.map(
            lambda x: x[..., index], (order.starts._replace(shares=None), order.effect)
        )
        column = path % conditions.scenarios * conditions.periods + start.period - conditions.base
        cell = start.variant * conditions.scenarios * conditions.periods + column
        corner = arm * periods * stride + first + begin * size

        def step(passed: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            (table, state), period = carry, (start.period + passed)[None]
            uniforms = hashing.uniforms(seed, key, path, jnp.full_like(path, -2 - passed), 4)
            shift = conditions.shifts[cell + passed] + effect + start.rest * (passed == 0)
            law = own.law(own.factor(start.cohort, period, shift[None])[0], state)
            if own.schema.once:
                count = (uniforms[0] < law.active).astype(jnp.int32)
            else:
                count = _count(law, own.dispersion[0, state, 0], uniforms)
            entry = jnp.where(count > 0, (passed << COUNT_BITS) + count, NONE).astype(jnp.int32)
            row = state + width * (uniforms[2] > own.youth(start.cohort, period)[0])
            table = jax.lax.dynamic_update_slice(table, entry, (corner + passed * stride,))
            return table, _search(moves, width, row, uniforms[3])

        def carry_back(done: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            (table, later), place = carry, (corner + (periods - 1 - done) * stride,)
            entry = jnp.minimum(jax.lax.dynamic_slice(table, place, (size,)), later)
            return jax.lax.dynamic_update_slice(table, entry, place), entry

        # A player's paths begin in states that are spread evenly over their shares.
        turn = hashing.uniforms(seed, key, 0 * path, jnp.full_like(path, -1), 1)[0]
        state = _search(shares, width, index, (turn + hashing.GOLDEN_RATIO * path) % 1)
        table = jax.lax.fori_loop(0, periods, step, (table, state))[0]
        table, entry = jax.lax.fori_loop(0, periods, carry_back, (table, jnp.full_like(job, NONE)))
        happens = jnp.where(start.rank < 0, entry < NONE, start.rank < conditions.arrivals[column])
        happens |= jax.lax.dynamic_slice(busy, (begin * size,), (size,))
        return table, jax.lax.dynamic_update_slice(busy, happens, (begin * size,))

    busy = jnp.zeros(most_jobs(), bool)
    table, busy = jax.lax.fori_loop(0, arms * -(-jobs // size), piece, (table, busy))
    return table, busy & (jnp.arange(len(busy)) < jobs)


def most_jobs() -> int:
    """How many paths a device takes at once, so memory does not grow as players times paths."""
    return devices.lanes(cpu=1 << 17, accelerator=1 << 21)


@compiler.compiled(donate_argnames="table")
def draw(
    table: Int[Array, " cells"],
    order: Order,
    shared: tuple[dict[str, Array], Conditions, Array, Scales],
    workers: Workers,
    schema: Schema,
) -> tuple[Array, Array, Array]:
    """The table with the `order` drawn, the jobs in which anything happens, and how many they are.

    `shared` holds the chain's weights, the conditions, the seed and the scales.
    """

    def each(own: tuple[Array, Order], shared: tuple[Any, ...]) -> tuple[Any, None]:
        (table, order), (weights, conditions, seed, scales) = own, shared
        table, busy = _draw(Chain(weights, schema, scales), table, order, conditions, seed)
        jobs = jnp.flatnonzero(busy, size=len(busy)).astype(jnp.int32) + order.sizes[0]
        return (table, jobs, busy.sum(dtype=jnp.int32)[None]), None

    return workers.each(each, (table, order), shared)[0]
