"""The censored likelihood (EC.8), as pure functions of packed players."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from gamedyn_jax.core.devices import Tensor, bucket
from gamedyn_jax.engagement.process import chain
from gamedyn_jax.engagement.process.network import intensity, marks
from gamedyn_jax.engagement.process.network.intensity import Hazard, Moment
from gamedyn_jax.engagement.process.network.layers import add_up, keeping_little
from gamedyn_jax.engagement.process.network.network import Memory, Network, Weights, build, select
from gamedyn_jax.engagement.process.schema import Event, Player, Row, Scales, Schema
from gamedyn_jax.engagement.process.spec import Spec


class Parameters(NamedTuple):
    """Everything that a fit learns."""

    network: Weights
    effects: dict[str, Float[Array, " trained"]]
    """For each behaviour, the effect `b_k^i` of every player in the training log."""


class Nodes(NamedTuple):
    """A quadrature rule for the integral of the intensity, in groups that share a row."""

    row: Int[Tensor, " groups"]
    offset: Float[Tensor, "nodes groups"]
    weight: Float[Tensor, "nodes groups"]


class Packed(NamedTuple):
    """A log made ready for `log_likelihood`: its players lie end to end in lanes."""

    rows: Row
    """Every field ends in the axes (steps, lanes)."""
    nodes: Nodes
    """Every field has a leading axis of blocks; `row` is `step * lanes + lane`."""
    traits: Float[Tensor, "traits players"]
    trained: Int[Tensor, " players"]
    """Each player's place in `Parameters.effects`, or -1."""
    other_effects: Float[Tensor, "behaviours players"]
    """The effects of the players who have no such place."""
    schema: Schema
    scales: Scales
    counted: chain.Observed | None
    """The counts, with a leading axis of blocks of players; None without a chain."""


class Assessment(NamedTuple):
    """What the model makes of a row before the row's event enters the memory."""

    hazard: Hazard
    logit: Float[Array, " lanes"]
    """The timing logit at the row's end."""
    outputs: marks.Outputs
    log_rate: Float[Array, " lanes"]
    behaviour: Float[Array, " lanes"]
    size: Float[Array, " lanes"]
    """These three are the scored activity's terms, and zero in other rows."""


def beginning(row: Row) -> Moment:
    """Where the row's time at risk begins."""
    return Moment(row.age, row.silence, row.phase)


def ending(row: Row, scales: Scales) -> Moment:
    """Where the row's time at risk ends."""
    return Moment(
        row.age + row.length, row.silence + row.length, row.phase + row.length / scales.week
    )


def event_of(row: Row, scales: Scales) -> Event:
    """What the row adds to the history. A running session's marks are not known yet."""
    at = ending(row, scales)
    values = jnp.where(row.censored[None], jnp.nan, row.values)
    return Event(row.kind, row.step, at.silence, row.busy, at.phase, values, row.outside)


def recorded(row: Row, spec: Spec, schema: Schema, scales: Scales) -> marks.Recorded:
    """The marks of the row's activity."""
    return marks.Recorded(
        row.values, row.censored, marks.most_ticks(row.pacing, spec, schema, scales)
    )


def assess(
    network: Network, memory: Memory, row: Row, player: Player, scales: Scales
) -> Assessment:
    """Score the row's activity with a memory that has not seen it."""
    spec, schema = network.spec, network.schema
    prediction = network.predict(memory, player, scales)
    at, hazard = ending(row, scales), network.hazard(prediction, row.pacing, beginning(row), scales)
    logit = intensity.logit(hazard, Moment(*(x[None] for x in at)), spec, schema, scales)[0]
    inputs = network.mark_inputs(memory, prediction, at, row.pacing, scales)
    scales = network.scaled(row.pacing, scales)
    outputs = network.marks(*inputs, row.values, scales)
    terms = marks.log_prob(outputs, recorded(row, spec, schema, scales), schema, scales)
    log_rate = intensity.log_rate(logit, spec) - scales.log_unit
    if row.pacing is not None:
        waited = row.pacing.left > 0
        left = jnp.where(waited, row.pacing.left - row.length, 1)
        log_rate = jnp.where(waited, log_rate - jnp.log(left), 0)
    scored = (jnp.where(row.scored, term, 0) for term in (log_rate, *terms))
    return Assessment(hazard, logit, outputs, *scored)


class Stretch(NamedTuple):
    """Time at risk. `left` is as in `Pacing`, or None without a chain."""

    silence: Any
    length: Any
    left: Any = None

    @classmethod
    def of(cls, row: Row) -> "Stretch":
        """The row's."""
        return cls(row.silence, row.length, None if row.pacing is None else row.pacing.left)


def log_nodes(stretch: Stretch, fractions: Any, shortest: Any, xp: Any = jnp) -> tuple[Any, Any]:
    """Offsets at `fractions` of a stretch in `log(shortest + silence)`, and the rate's weights.

    With a chain, time is first stretched so that the period never ends. That takes the division by
    the time left into the weights exactly.
    """
    base, length = (shortest + stretch.silence)[None], stretch.length[None]
    if stretch.left is not None:
        left = xp.where(stretch.left > 0, stretch.left, 1)[None]
        length = -left * xp.log1p(-length / left)
    span = xp.log1p(length / base)
    offset = base * xp.expm1(fractions * span)
    if stretch.left is None:
        return offset, (base + offset) * span
    return -left * xp.expm1(-offset / left), (base + offset) * span / left


def sampled_integral(
    network: Network,
    hazard: Hazard,
    row: Row,
    fractions: Float[Array, "nodes lanes"],
    scales: Scales,
) -> Float[Array, " lanes"]:
    """An unbiased estimate, from nodes at `stratified` fractions of the row's time at risk."""
    offset, weight = log_nodes(Stretch.of(row), fractions, scales.shortest)
    at = beginning(row).later(offset, scales)
    logits = intensity.logit(hazard, at, network.spec, network.schema, scales)
    return (weight * intensity.rate(logits, network.spec)).sum(0) / len(fractions)


def stratified(uniform: Float[Array, " lanes"], nodes: int) -> Float[Array, "nodes lanes"]:
    """A fraction in each of `nodes` equal strata."""
    return (jnp.arange(nodes)[:, None] + uniform[None]) / nodes


def flatten(tree: Any) -> Any:
    """Arrays that end in (steps, lanes), with those two axes made one."""
    return jax.tree.map(lambda x: x.reshape(*x.shape[:-2], x.shape[-2] * x.shape[-1]), tree)


def absorb_row(
    network: Network, memory: Memory, row: Row, player: Player, scales: Scales
) -> Memory:
    """The memory after the row's event."""
    return network.absorb(memory, event_of(row, scales), player, network.scaled(row.pacing, scales))


def scan_rows(
    network: Network, memory: Memory, rows: Row, players: Player, scales: Scales
) -> tuple[Memory, Memory, Assessment]:
    """Advance the lanes through `rows`, whose arrays, like `players`', end in (steps, lanes).

    Returns the last memory, then for every row, flattened, the memory before its event and its
    assessment. Only the recurrence is sequential; the heads read all rows at once.
    """

    def step(memory: Memory, inputs: tuple[Row, Player]) -> tuple[Memory, Memory]:
        row, player = inputs
        memory = select(row.reset, network.empty(len(row.reset)), memory)
        return absorb_row(network, memory, row, player, scales), memory

    inputs = jax.tree.map(lambda x: jnp.moveaxis(x, -2, 0), (rows, players))
    memory, memories = jax.lax.scan(keeping_little(step), memory, inputs)
    memories = flatten(jax.tree.map(lambda x: jnp.moveaxis(x, 0, -2), memories))
    return memory, memories, assess(network, memories, flatten(rows), flatten(players), scales)


@jax.jit
def _players(effects: list[Array], traits: Array, trained: Array, others: Array) -> Player:
    """The packed players, padded to one of a few numbers."""
    table = Player(traits, jnp.where((trained >= 0)[None], jnp.stack(effects)[:, trained], others))
    room = bucket(len(trained)) - len(trained)
    return jax.tree.map(lambda x: jnp.pad(x, ((0, 0), (0, room))), table)


def log_likelihood(parameters: Parameters, data: Packed, spec: Spec) -> Float[Array, " players"]:
    """Each player's log-likelihood, given their first activity, in the order of `log.players`.

    It is deterministic and works under `jit`, `vmap` and `grad`. `data` is `model.pack(log)`.
    """
    effects = [parameters.effects[name] for name in data.schema.behaviours]
    table = _players(effects, data.traits, data.trained, data.other_effects)
    shared = data._replace(traits=None, trained=None, other_effects=None)
    return _by_player(parameters.network, table, shared, spec)[: len(data.trained)]


@jax.jit(static_argnames="spec")
def _by_player(weights: Weights, table: Player, data: Packed, spec: Spec) -> Array:
    """No shape here depends on the exact number of players, so similar logs compile once."""
    schema, scales, rows = data.schema, data.scales, flatten(data.rows)
    network = build(weights, spec, schema)
    players = jax.tree.map(lambda x: x[:, data.rows.player], table)
    start = network.empty(data.rows.player.shape[1])
    seen = scan_rows(network, start, data.rows, players, scales)[2]

    @jax.checkpoint
    def integrate(nodes: Nodes) -> Array:
        hazard, start = jax.tree.map(lambda x: x[..., nodes.row], (seen.hazard, beginning(rows)))
        logits = intensity.logit(hazard, start.later(nodes.offset, scales), spec, schema, scales)
        return add_up(nodes.weight * intensity.rate(logits, spec))

    integrals = jax.lax.map(integrate, data.nodes).ravel()
    terms = seen.log_rate + seen.behaviour + seen.size
    terms -= jax.ops.segment_sum(integrals, data.nodes.row.ravel(), len(terms))
    total = jax.ops.segment_sum(terms, rows.player, table.effects.shape[1])
    if data.counted is None:
        return total
    own = chain.Chain(weights["chain"], schema, scales)
    blocks = data.counted, table.effects[0].reshape(len(data.counted.cohort.joined), -1)
    of_block = jax.checkpoint(lambda block: chain.log_likelihood(own, *block))
    return total + jax.lax.map(of_block, blocks).ravel()
