"""The event embedding and the recurrent cell (EC.1 to EC.4)."""

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from gamedyn_jax.engagement.process.network.layers import Dense, kept, sigmoid
from gamedyn_jax.engagement.process.schema import ACTIVITY, Event, Scales, Schema
from gamedyn_jax.engagement.process.spec import Spec

_EMBEDDING = 16


def log_time(time: Float[Array, "*lanes"], scales: Scales) -> Float[Array, "*lanes"]:
    """A span of time on a log scale: -1.5 at zero and 1.5 at the training window or more."""
    share = jnp.log1p(time / scales.shortest) / jnp.log1p(scales.window / scales.shortest)
    return 3 * jnp.minimum(share, 1) - 1.5


class GRU(nnx.Module):
    """`nnx.GRUCell` with lanes on the last axis, which spares a CPU two transposes a step."""

    def __init__(self, inputs: int, hidden: int) -> None:
        self.from_input = Dense(inputs, 3 * hidden)
        self.from_hidden = Dense(hidden, 3 * hidden, use_bias=False)

    def __call__(self, hidden: Array, inputs: Array) -> Float[Array, "hidden lanes"]:
        gates = [2 * len(hidden)]
        new_gates, proposed = jnp.split(self.from_input(inputs), gates)
        old_gates, recalled = jnp.split(self.from_hidden(hidden), gates)
        reset, update = map(sigmoid, jnp.split(new_gates + old_gates, 2))
        candidate = jnp.tanh(proposed + reset * kept(recalled))
        return candidate + update * (hidden - candidate)


class RNN(nnx.Module):
    """The plain recurrent cell of EC.1."""

    def __init__(self, inputs: int, hidden: int) -> None:
        self.layer = Dense(hidden + inputs, hidden)

    def __call__(self, hidden: Array, inputs: Array) -> Float[Array, "hidden lanes"]:
        return jnp.tanh(self.layer(jnp.concatenate([hidden, inputs])))


class Encoder(nnx.Module):
    """Turns each event, given the state before it, into the hidden vector `h_j`."""

    def __init__(self, spec: Spec, schema: Schema) -> None:
        inputs = 3 + 2 * len(schema.marks) + len(schema.labels) + schema.traits
        inputs += 0 if schema.outside is None else 1 + len(schema.outside)
        width = max(_EMBEDDING, spec.hidden // 4)
        self.has_calendar = schema.outside is not None
        self.embedding = Dense(inputs, width)
        self.cell = (GRU if spec.cell == "gru" else RNN)(width, spec.hidden)

    def __call__(
        self,
        hidden: Float[Array, "hidden lanes"],
        event: Event,
        features: tuple[Array, Array, Array],
        scales: Scales,
    ) -> Float[Array, "hidden lanes"]:
        """`features` are whether it is the player's first, its encoded marks, and their traits."""
        (first, marks, traits), own = features, event.kind == ACTIVITY
        gap = jnp.where(first, 0, log_time(jnp.where(own, event.gap, event.step), scales))
        basics = jnp.stack([own, first, gap])
        inputs = [basics, jnp.where(own[None], marks, 0), traits]
        if self.has_calendar:
            inputs += [~own[None], jnp.where(own[None], 0, event.outside)]
        embedded = jnp.tanh(self.embedding(jnp.concatenate(inputs)))
        return self.cell(hidden, embedded)
