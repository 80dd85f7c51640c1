"""Sums of simulated activities, taken as they come so that no path is stored."""

from collections.abc import Iterator

import numpy as np

from gamedyn_jax.core.limits import check_limit
from gamedyn_jax.engagement.rollout import Activities, Plan, Rollout
from gamedyn_jax.engagement.schema import Schema

_MOST_LABELS = 32
"""A category with more labels is simulated, but not counted label by label."""


def quantities(schema: Schema) -> list[str]:
    """What is summed: activities, hours, each mark, and the activities of each category label."""
    labels = schema.labels if len(schema.labels) <= _MOST_LABELS else ()
    marks = [mark.name for mark in schema.marks]
    return ["activities", *marks, *(f"{schema.category}={label}" for label in labels)]


def _amounts(batch: Activities, schema: Schema) -> list[np.ndarray]:
    marks = len(schema.marks)
    labels = range(len(quantities(schema)) - 1 - marks)
    counted = [(batch.values[-1] == label).astype(float) for label in labels]
    return [np.ones(len(batch.time)), *batch.values[:marks], *counted]


def interval(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean and the central 90% interval over the last axis."""
    low, high = np.quantile(draws, [0.05, 0.95], axis=-1, method="inverted_cdf")
    return draws.mean(-1), low, high


class Population:
    """Sums over starts, by arm, group of starts, day and path."""

    def __init__(self, schema: Schema, plan: Plan, edges: np.ndarray, groups: np.ndarray) -> None:
        shape = (len(plan.sides), groups.max() + 1, len(edges) - 1, plan.paths)
        check_limit("simulated rows", np.prod(shape, dtype=float), "Ask for fewer paths or days.")
        self.edges, self.groups = edges, groups
        self.sums = np.zeros((len(quantities(schema)), *shape))
        self.active = np.zeros(shape)
        """How many starts have an activity on the day."""

    def add(self, block: slice, batch: Activities, amounts: list[np.ndarray]) -> None:
        """Count a batch of the `block`'s activities."""
        day = np.searchsorted(self.edges[1:-1], batch.time, side="right")
        place = (batch.arm, self.groups[block][batch.start], day, batch.path)
        cell = np.ravel_multi_index(place, self.active.shape)
        for sums, amount in zip(self.sums, amounts, strict=True):
            np.add.at(sums.reshape(-1), cell, amount)
        np.add.at(self.active.reshape(-1), cell[~(batch.previous >= self.edges[day])], 1.0)


def accumulate(batch: Activities, amounts: list[np.ndarray], sums: np.ndarray) -> None:
    """Add each of `amounts` to its place in the (quantities, arms, starts, paths) `sums`."""
    cell = np.ravel_multi_index((batch.arm, batch.start, batch.path), sums.shape[1:])
    for own, amount in zip(sums, amounts, strict=True):
        np.add.at(own.reshape(-1), cell, amount)


def path_sums(
    rollout: Rollout, population: Population | None = None
) -> Iterator[tuple[slice, np.ndarray]]:
    """For each block of starts, the (quantities, arms, starts, paths) sums over the horizon."""
    schema, plan = rollout.engine.schema, rollout.plan
    for block, batches in rollout:
        shape = (len(plan.sides), block.stop - block.start, plan.paths)
        sums = np.zeros((len(quantities(schema)), *shape))
        for batch in batches:
            amounts = _amounts(batch, schema)
            accumulate(batch, amounts, sums)
            if population is not None:
                population.add(block, batch, amounts)
        yield block, sums
