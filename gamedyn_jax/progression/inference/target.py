"""The posterior's log density, with players spread over shards, devices and hosts."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gamedyn_jax.core.devices import fitting_in_memory, lanes
from gamedyn_jax.core.sharding import ALONE, Workers
from gamedyn_jax.progression.data import attempt_packing, packing
from gamedyn_jax.progression.data.panel import Panel
from gamedyn_jax.progression.inference.priors import Priors, constrain
from gamedyn_jax.progression.process.attempts import MAX_LOSSES, Visits
from gamedyn_jax.progression.process.likelihood import Data, player_log_likelihood
from gamedyn_jax.progression.process.parameters import Parameters
from gamedyn_jax.progression.process.solver import TILE, Lookahead, tile_bytes, tiles_together
from gamedyn_jax.progression.process.spec import Spec

# A device works through its players in shards of at most this many decisions, to bound memory.
SHARD_DECISIONS = 500_000
# A gradient's working memory, per class, for each decision or each term of a panel of attempts.
DECISION_BYTES, VISIT_BYTES = 128, 256


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Target:
    """Everything that the log density needs, as arguments, so that new data needs no compiling.

    Attributes:
        shards: Packed panels stacked on a leading axis, which `workers` divides among devices.
        offset: Taken from each player's term before summing, so that float32 can resolve small
            changes in a large total.
        steps: The number of levels after the warm-up.
    """

    priors: Priors
    shards: Data | Visits
    offset: Array
    spec: Spec
    lookahead: Lookahead = field(metadata={"static": True})
    workers: Workers
    steps: int = field(metadata={"static": True})


def make_target(
    panel: Panel,
    spec: Spec,
    priors: Priors,
    lookahead: Lookahead,
    workers: Workers = ALONE,
) -> Target:
    """Pack this host's players, dealt out by depth so that shards weigh the same."""

    def largest(*sizes: int) -> list[int]:
        return np.max(workers.gather(sizes), 0).tolist()

    local = workers.local.size
    counts = packing.evidence(panel, spec)
    (shards,) = largest(local * max(1, -(-int(counts.sum()) // (local * SHARD_DECISIONS))))
    order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    parts = [panel.select(order[shard::shards]) for shard in range(shards)]
    measure: Callable = attempt_packing.packed_size
    pack: Callable = attempt_packing.pack
    if not spec.attempts:
        measure = partial(packing.packed_size, spec=spec)
        pack = partial(packing.pack, spec=spec, points=panel.schedule())
    size = tuple(largest(*np.max([measure(part) for part in parts], 0).tolist()))
    packed = [pack(part, size=size) for part in parts]
    stacked = jax.tree.map(lambda *fields: np.stack(fields), *packed)
    zeros = np.zeros(stacked.present.shape, jax.dtypes.canonicalize_dtype(float))
    data, offset = workers.stack((stacked, zeros))
    return Target(
        jax.device_get(priors) if workers.devices else priors,
        data,
        offset,
        spec,
        lookahead,
        workers,
        panel.levels - spec.warmup,
    )


def side_by_side(function: Callable, inputs: Any, target: Target) -> Any:
    """Map a function of the density over a leading axis.

    A CPU is faster taking each in turn; an accelerator takes as many at once as its memory allows.
    """
    spec, shards = target.spec, target.shards
    if isinstance(shards, Visits):
        rows = shards.cell.shape[1] + shards.present.shape[1] + 4 * MAX_LOSSES * target.steps
        size = rows * spec.classes * VISIT_BYTES
    else:
        decisions, game = shards.player.shape[1], (spec, target.steps, target.lookahead)
        size = min(decisions // TILE, tiles_together(*game)) * tile_bytes(*game)
        size += decisions * spec.classes * DECISION_BYTES
    together = lanes(1, fitting_in_memory(size))
    return lax.map(function, inputs, batch_size=together if together > 1 else None)


def _sum_over_shards(function: Any, parameters: Parameters, target: Target) -> Any:
    def own_sum(shards: tuple[Data, Array], parameters: Parameters) -> tuple[None, Any]:
        each = lax.map(lambda shard: function(parameters, *shard), shards)
        return None, target.workers.add(jax.tree.map(lambda terms: terms.sum(0), each))

    return target.workers.each(own_sum, (target.shards, target.offset), parameters, axis=0)[1]


def _shard_total(target: Target, parameters: Parameters, data: Data, offset: Array) -> Array:
    return (player_log_likelihood(parameters, data, target.spec, target.lookahead) - offset).sum()


@jax.custom_jvp
def total_log_likelihood(parameters: Parameters, target: Target) -> Array:
    """The sum of all players' terms, less their offsets."""
    return _sum_over_shards(partial(_shard_total, target), parameters, target)


@total_log_likelihood.defjvp
def _total_jvp(primals: tuple[Parameters, Target], tangents: tuple) -> tuple[Array, Any]:
    # Each shard's gradient is finished before the next starts, so that none is kept in memory.
    parameters, target = primals
    value, gradient = _sum_over_shards(
        jax.value_and_grad(partial(_shard_total, target)), parameters, target
    )
    return value, sum(jax.tree.leaves(jax.tree.map(jnp.vdot, gradient, tangents[0])))


def log_density(position: Array, target: Target) -> Array:
    """The log posterior density of unconstrained coordinates, less the target's offsets."""
    parameters, prior = constrain(position, target.priors, target.spec, target.steps)
    return prior + total_log_likelihood(parameters, target)


density_and_gradient = jax.jit(jax.value_and_grad(log_density))


@jax.jit
def _terms_at(position: Array, target: Target) -> tuple[Array, Array]:
    def terms(shards: Data, parameters: Parameters) -> tuple[Array, None]:
        term = partial(
            player_log_likelihood, parameters, spec=target.spec, lookahead=target.lookahead
        )
        return lax.map(term, shards), None

    parameters, _ = constrain(position, target.priors, target.spec, target.steps)
    each = target.workers.each(terms, target.shards, parameters, axis=0)[0]
    return each, each.sum()


def centred(target: Target, position: np.ndarray) -> tuple[Target, float]:
    """The target with each player's term at `position` as their offset, and the offsets' sum."""
    offset, total = _terms_at(position, target)
    return replace(target, offset=offset), float(total)
