"""What an activity consists of: a hurdle model for each mark, and a softmax for its category."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float

from gamedyn_jax.core.devices import Tensor
from gamedyn_jax.engagement.process.network import laws
from gamedyn_jax.engagement.process.network.layers import Dense
from gamedyn_jax.engagement.process.schema import Pacing, Scales, Schema
from gamedyn_jax.engagement.process.spec import Spec

_IMPOSSIBLE = 40.0
_HEADROOM = 1.25
"""Simulated sizes stop at this multiple of the largest in training, so that means stay finite."""

Outputs = tuple[Float[Array, "outputs lanes"], ...]
"""For each mark its hurdle logit, size logit and shape; then the category's logits."""


class Recorded(NamedTuple):
    """An activity's marks, as they were recorded."""

    values: Float[Tensor, "columns lanes"]
    censored: Bool[Tensor, " lanes"]
    """Whether the duration is only a lower bound."""
    longest: Float[Tensor, " lanes"] | None
    """The most ticks that it could have lasted."""


def fits_sessions(spec: Spec, schema: Schema) -> bool:
    """Whether sessions take up time, and must fit among the activities that a chain has drawn."""
    return bool(schema.levels) and schema.timed and spec.dead_time


def most_ticks(pacing: Pacing | None, spec: Spec, schema: Schema, scales: Scales) -> Any:
    """How long a session may last and leave room for the activities that the chain has drawn."""
    if pacing is None or not fits_sessions(spec, schema):
        return None
    return pacing.room / scales.duration_tick


class MarkTerms(NamedTuple):
    """Log probabilities of an activity's marks."""

    behaviour: Float[Array, " lanes"]
    """Which marks are above zero, and the category."""
    size: Float[Array, " lanes"]


def _encode_mark(ticks: Array, index: int, scales: Scales) -> Float[Array, "2 lanes"]:
    """Whether the mark is positive (1), zero (-1) or missing (0), and its standardised log size."""
    positive = ticks > 0
    size = jnp.log(jnp.where(positive, ticks, 1))
    size = jnp.clip((size - scales.center[index]) / scales.spread[index], -4, 4)
    return jnp.stack([positive - 1.0 * (ticks == 0), jnp.where(positive, size, 0)])


def encode(
    values: Float[Array, "columns lanes"], schema: Schema, scales: Scales
) -> Float[Array, "features lanes"]:
    """An activity's marks and category as network inputs."""
    parts = [_encode_mark(values[i], i, scales) for i in range(len(schema.marks))]
    labels = jnp.arange(len(schema.labels))[:, None] == values[len(schema.marks) :].sum(0)[None]
    return jnp.concatenate([*parts, labels.astype(values.dtype)])


def boosted(scales: Scales, boost: Float[Array, "marks lanes"], schema: Schema) -> Scales:
    """Scales for each lane, in which sizes that outside events have raised look ordinary."""
    sized = np.array([not mark.sparse for mark in schema.marks], bool)
    return scales._replace(center=scales.center[:, None] + (sized * scales.gain)[:, None] * boost)


def shifts(
    boost: Array, record: Float[Array, "2 marks lanes"], schema: Schema, scales: Scales
) -> Float[Array, "logits lanes"]:
    """What the player's `record` adds to each hurdle and size, and events to the sparse hurdles."""
    propensities, sizes = record
    sparse = np.array([mark.sparse for mark in schema.marks], bool)
    # This multiplies the chance, not the odds, of a player who has the odds of their record.
    odds = (scales.gain - 1)[:, None] * jnp.exp(propensities)
    raised = boost - jnp.log(jnp.maximum(1 - odds * jnp.expm1(boost), 0.05))
    hurdles = propensities + jnp.where(sparse[:, None], raised, 0)
    both = jnp.stack([hurdles, sizes], 1).reshape(-1, boost.shape[1])
    return jnp.pad(both, ((0, len(schema.labels)), (0, 0)))


def split_logits(logits: Any, schema: Schema) -> list[Any]:
    """The rows of `logits`, which has one per behaviour but timing, for each column."""
    marks = len(schema.marks)
    parts = [logits[2 * i : 2 * i + 2] for i in range(marks)]
    return [*parts, logits[2 * marks :]][: schema.columns]


class Marks(nnx.Module):
    """Completes the behaviours' logits to the parameters of each mark's law."""

    def __init__(self, spec: Spec, schema: Schema) -> None:
        self.schema = schema
        self.chained = spec.chained_marks
        self.reads_context = spec.summaries
        shapes = [3 * spec.components if mark.law == "log-normal" else 1 for mark in schema.marks]
        widths = [2 + shape for shape in shapes] + [len(schema.labels)] * bool(schema.labels)
        self.heads = nnx.List(
            [
                Dense(spec.hidden * spec.summaries + 2 * column * spec.chained_marks, width)
                for column, width in enumerate(widths)
            ]
        )

    def _outputs(
        self, column: int, logits: Array, context: Array, earlier: Array, scales: Scales
    ) -> Float[Array, "outputs lanes"]:
        inputs = [context if self.reads_context else context[:0]]
        if self.chained:
            inputs += [_encode_mark(earlier[i], i, scales) for i in range(column)]
        outputs = self.heads[column](jnp.concatenate(inputs))
        outputs += jnp.pad(logits, ((0, len(outputs) - len(logits)), (0, 0)))
        needs = self.schema.marks[column].needs if column < len(self.schema.marks) else -1
        if self.chained and needs >= 0:
            outputs = outputs.at[0].add(-_IMPOSSIBLE * (earlier[needs] == 0))
        return outputs

    def __call__(self, logits: Array, context: Array, values: Array, scales: Scales) -> Outputs:
        """Each column's parameters, given the `values` of the columns before it."""
        return tuple(
            self._outputs(column, own, context, values, scales)
            for column, own in enumerate(split_logits(logits, self.schema))
        )

    def draw(
        self,
        uniforms: Float[Array, "columns 3 lanes"],
        logits: Array,
        context: Array,
        limits: tuple[Array, Array | None],
        scales: Scales,
    ) -> tuple[Float[Array, "columns lanes"], Float[Array, "marks lanes"]]:
        """An activity's marks, given how many ticks it has lasted already and may last at most.

        Also gives each mark's size times the chance of its hurdle, which has the mark's mean.
        """
        elapsed, longest = limits
        values = expected = jnp.zeros((0, len(elapsed)))
        for column, own in enumerate(split_logits(logits, self.schema)):
            outputs = self._outputs(column, own, context, values, scales)
            if column == len(self.schema.marks):
                value = laws.choose(uniforms[column, 0], jax.nn.softmax(outputs, 0)).argmax(0)
            else:
                at_least = elapsed * (self.schema.timed and column == 0)
                chance = jnp.where(at_least > 0, 1, jax.nn.sigmoid(outputs[0]))
                law = _law(outputs, column, longest, scales)[1]
                size = self._size(uniforms[column], outputs[0], law, (column, at_least), scales)
                value = jnp.where(uniforms[column, 0] < chance, size, 0)
                expected = jnp.concatenate([expected, (chance * size)[None]])
            values = jnp.concatenate([values, value[None]])
        return values, expected

    def _size(
        self, uniforms: Array, odds: Array, law: laws.Size, which: tuple[int, Array], scales: Scales
    ) -> Array:
        index, at_least = which
        largest = jnp.ceil(_HEADROOM * scales.largest[index])
        if self.schema.marks[index].law == "log-normal":
            size = laws.mixture_draw(uniforms[1:], at_least, law)
        else:
            # The law of a count that cannot occur is untrained, and might take long to draw from.
            size = laws.binomial_draw(uniforms[1] * (odds > -_IMPOSSIBLE / 2), law, largest)
        return jnp.maximum(jnp.minimum(size, largest), at_least)


def _law(
    outputs: Array, index: int, longest: Array | None, scales: Scales
) -> tuple[Array, laws.Size]:
    """A mark's hurdle logit and the law of its size. `longest` limits the first, the duration."""
    # One split has a far cheaper gradient than three slices.
    odds, size, shape = jnp.split(outputs, [1, 2])
    center, spread = scales.center[index], scales.spread[index]
    return odds[0], laws.Size(size[0], shape, center, spread, None if index else longest)


def means(
    outputs: Outputs, longest: Array | None, schema: Schema, scales: Scales
) -> Float[Array, "2 marks lanes"]:
    """Each mark's chance of being positive, and its mean. No session outlasts `longest`."""
    found = []
    for index, (mark, own) in enumerate(zip(schema.marks, outputs, strict=False)):
        (odds, law), largest = _law(own, index, longest, scales), _HEADROOM * scales.largest[index]
        if mark.law == "log-normal":
            size = laws.mixture_mean(largest, law)
        else:
            size = jnp.minimum(laws.binomial_mean(law), jnp.ceil(largest))
        found.append(jax.nn.sigmoid(odds)[None] * jnp.stack([jnp.ones_like(size), size]))
    return jnp.stack(found, 1)


def column_terms(
    column: int,
    outputs: Float[Array, "outputs lanes"],
    seen: Recorded,
    schema: Schema,
    scales: Scales,
) -> MarkTerms:
    """The log probability of one mark or of the category; zero where it is missing."""
    value, censored = seen.values[column], seen.censored
    if column == len(schema.marks):
        chosen = jnp.arange(len(outputs))[:, None] == value[None]
        term = jnp.where(chosen, jax.nn.log_softmax(outputs, 0), 0).sum(0)
        return MarkTerms(term, jnp.zeros_like(term))
    positive, (odds, law) = value > 0, _law(outputs, column, seen.longest, scales)
    hurdle = jax.nn.log_sigmoid(jnp.where(positive, 1, -1) * odds)
    ticks = jnp.where(positive, jnp.maximum(value, 1), 1)
    if schema.marks[column].law == "log-normal":
        size = laws.mixture_log_prob(ticks, censored, law)
    else:
        size = laws.binomial_log_prob(ticks, law)
    known = positive | ((value == 0) & ~censored)
    return MarkTerms(jnp.where(known, hurdle, 0), jnp.where(positive, size, 0))


def log_prob(outputs: Outputs, seen: Recorded, schema: Schema, scales: Scales) -> MarkTerms:
    """The log probability of all of an activity's marks."""
    behaviour = size = jnp.zeros(seen.censored.shape)
    for column, own in enumerate(outputs):
        terms = column_terms(column, own, seen, schema, scales)
        behaviour, size = behaviour + terms.behaviour, size + terms.size
    return MarkTerms(behaviour, size)
