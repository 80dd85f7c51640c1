"""The whole point process: a player's memory, what it predicts, and how an event changes it."""

from functools import cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float

from gamedyn_jax.engagement.process import chain
from gamedyn_jax.engagement.process.network import marks, summaries
from gamedyn_jax.engagement.process.network.attention import Attention, Slots
from gamedyn_jax.engagement.process.network.encoder import Encoder, log_time
from gamedyn_jax.engagement.process.network.intensity import Hazard, Intensity, Moment, waves
from gamedyn_jax.engagement.process.network.layers import Dense
from gamedyn_jax.engagement.process.schema import (
    ACTIVITY,
    NOTHING,
    Event,
    Pacing,
    Player,
    Scales,
    Schema,
)
from gamedyn_jax.engagement.process.spec import Spec

Weights = dict[str, Any]
"""A network's parameters as nested dictionaries of arrays; the chain's are under "chain"."""
LOOK_AHEAD = 3
"""A session's length depends on the counts of this many periods."""


class Memory(NamedTuple):
    """A player's history, in a fixed size."""

    hidden: Float[Array, "hidden lanes"]
    slots: Slots
    summaries: summaries.Summaries


class Prediction(NamedTuple):
    """What a memory says about the time until the next event."""

    hazard: Hazard
    context: Float[Array, "hidden lanes"]
    levels: Float[Array, "logits lanes"]
    """The part of the marks' logits that does not depend on when the activity comes."""


def select(mask: Bool[Array, " lanes"], chosen: Any, other: Any) -> Any:
    """`where` over two trees of arrays that have lanes last."""
    return jax.tree.map(
        lambda a, b: jnp.where(mask.reshape((1,) * (a.ndim - 1) + (-1,)), a, b), chosen, other
    )


class Network(nnx.Module):
    """The modules together. The likelihood and the simulator both step through this."""

    def __init__(self, spec: Spec, schema: Schema) -> None:
        self.spec, self.schema = spec, schema
        self.fits_sessions = marks.fits_sessions(spec, schema)
        self.encoder = Encoder(spec, schema)
        self.attention = Attention(spec, schema)
        self.intensity = Intensity(spec, schema)
        self.marks = marks.Marks(spec, schema)
        if spec.summaries:
            self.context = Dense(spec.hidden + summaries.width(schema) + schema.traits, spec.hidden)
            when = 2 + 2 * len(schema.harmonics) + 4 * self.fits_sessions
            self.arrival = Dense(when, spec.hidden, use_bias=False)
        # The marks' heads hold their own biases, and read the context when there is one.
        direct = len(schema.behaviours) if spec.attention == "none" else 1
        reads = spec.summaries or spec.attention == "none"
        self.level = Dense(spec.hidden * reads, 1 if spec.summaries else direct)

    def empty(self, lanes: int) -> Memory:
        """The memory of a player with no history."""
        hidden = jnp.zeros((self.spec.hidden, lanes))
        return Memory(hidden, self.attention.empty(lanes), summaries.empty(self.schema, lanes))

    def predict(self, memory: Memory, player: Player, scales: Scales) -> Prediction:
        """Freeze everything that stays the same until the next event."""
        context = memory.hidden
        if self.spec.summaries:
            features = summaries.features(memory.summaries, self.schema, scales)
            context = jnp.tanh(self.context(jnp.concatenate([context, features, player.traits])))
        levels = self.level(context[: self.level.kernel.shape[1]])
        levels = jnp.pad(levels, ((0, len(player.effects) - len(levels)), (0, 0)))
        # With a chain, the timing effect multiplies the counts and not the hazard.
        timing = levels[0] if self.schema.levels else levels[0] + player.effects[0]
        log_weight, value = memory.slots.log_weight[0], memory.slots.value[0]
        rates = jnp.broadcast_to(self.attention.rates(scales)[0][:, None], value.shape)
        habit = summaries.habit(memory.summaries)
        hazard = self.intensity(context, habit, timing, (log_weight, value, rates))
        return Prediction(hazard, context, levels[1:] + player.effects[1:])

    def hazard(
        self, prediction: Prediction, pacing: Pacing | None, now: Moment, scales: Scales
    ) -> Hazard:
        """The hazard of the next activity. A clock of whole periods leaves nothing to learn."""
        if pacing is None:
            return prediction.hazard
        if self.schema.once:
            even = jax.tree.map(jnp.zeros_like, prediction.hazard)
            return even._replace(onset=prediction.hazard.onset)
        return self.intensity.paced(prediction.hazard, pacing, now, scales)

    def mark_inputs(
        self,
        memory: Memory,
        prediction: Prediction,
        at: Moment,
        pacing: Pacing | None,
        scales: Scales,
    ) -> tuple[Float[Array, "logits lanes"], Float[Array, "hidden lanes"]]:
        """The logits and the context of the marks of an activity that starts `at`."""
        slots = self.attention.read(memory.slots, at.age, scales)[1:]
        if pacing is None:
            logits = prediction.levels + slots.sum(1)
        else:
            logits = prediction.levels + slots[:, : self.attention.own_slots].sum(1)
            parts = summaries.propensities, summaries.usual_sizes
            record = jnp.stack([part(memory.summaries, self.schema, scales) for part in parts])
            logits += marks.shifts(pacing.boost, record * self.spec.summaries, self.schema, scales)
        if not self.spec.summaries:
            return logits, prediction.context
        when = [log_time(at.silence, scales)[None], jnp.exp(-at.silence)[None]]
        when.append(waves(at.phase, self.schema.harmonics))
        if pacing is not None and self.fits_sessions:
            room = jnp.log(jnp.clip(pacing.room / scales.period, 1e-3, LOOK_AHEAD))
            crowd = jnp.log(jnp.maximum(pacing.after, 1))
            when.append(jnp.stack([room / 2, crowd, crowd * (pacing.owed > 1), pacing.owed > 1]))
        return logits, jnp.tanh(prediction.context + self.arrival(jnp.concatenate(when)))

    def scaled(self, pacing: Pacing | None, scales: Scales) -> Scales:
        """The scales of an activity's marks."""
        if pacing is None or self.schema.outside is None:
            return scales
        return marks.boosted(scales, pacing.boost, self.schema)

    def encode(self, memory: Memory, event: Event, player: Player, scales: Scales) -> Array:
        """The event's hidden vector `h_j`."""
        first = memory.summaries.activities == 0
        encoded = marks.encode(event.values, self.schema, scales)
        return self.encoder(memory.hidden, event, (first, encoded, player.traits), scales)

    def absorb(self, memory: Memory, event: Event, player: Player, scales: Scales) -> Memory:
        """The memory after `event`."""
        own, enters = event.kind == ACTIVITY, event.kind != NOTHING
        hidden = self.encode(memory, event, player, scales)
        slots = self.attention.absorb(memory.slots, hidden, event, scales)
        if self.spec.summaries or self.schema.harmonics:
            encoded = marks.encode(event.values, self.schema, scales)
            added = summaries.add(memory.summaries, event, encoded, self.schema, scales)
        else:
            added = memory.summaries._replace(activities=memory.summaries.activities + 1)
        return Memory(
            select(own if self.attention.calendar_slots else enters, hidden, memory.hidden),
            select(enters, slots, memory.slots),
            select(own, added, memory.summaries),
        )


@cache
def _blueprint(spec: Spec, schema: Schema) -> tuple[Any, Any]:
    return nnx.split(nnx.eval_shape(lambda: Network(spec, schema)))


def weight_shapes(spec: Spec, schema: Schema) -> Weights:
    """The shape of every parameter, in the layout that `build` takes."""
    shapes = nnx.to_pure_dict(_blueprint(spec, schema)[1])
    if schema.levels:
        own = chain.shapes(schema).items()
        shapes["chain"] = {name: jax.ShapeDtypeStruct(shape, "float32") for name, shape in own}
    return shapes


def build(weights: Weights, spec: Spec, schema: Schema) -> Network:
    """The Flax network that has these parameters."""
    own = {name: part for name, part in weights.items() if name != "chain"}
    return nnx.merge(_blueprint(spec, schema)[0], own)
