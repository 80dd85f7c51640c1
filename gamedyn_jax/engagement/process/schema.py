"""What the network is told about a log: its structure, its scales and its rows.

Times here are in the model's own unit, the training log's median gap. Marks are counted in their
recording ticks. Arrays that belong to lanes have the lane axis last.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import jax
from jaxtyping import Bool, Float, Int

from gamedyn_jax.core.devices import Tensor

NOTHING, ACTIVITY, OUTSIDE = 0, 1, 2
"""What a row adds to the player's history."""


class Mark(NamedTuple):
    """A quantity recorded with each activity: zero, or a positive size."""

    name: str
    law: Literal["log-normal", "negative-binomial"]
    needs: int
    """The index of an earlier mark without which this one is zero, or -1."""
    sparse: bool = False
    """Whether it is mostly zero. Outside events then move its hurdle, and else its size."""


@jax.tree_util.register_static
@dataclass(frozen=True)
class Schema:
    """The part of a log's description that fixes array shapes."""

    marks: tuple[Mark, ...]
    timed: bool
    """Whether the first mark is the activity's duration."""
    category: str | None
    labels: tuple[str, ...]
    outside: tuple[str, ...] | None
    """The calendar's marks, or None without a calendar."""
    traits: int
    harmonics: tuple[int, ...]
    """The rhythm's frequencies, in cycles per week."""
    levels: int = 0
    """Hidden activity levels. With none, the network also decides how many activities there are."""
    cohort_traits: int = 0
    weekly: bool = False
    """Whether periods are days, of which there are enough to tell weekdays apart."""
    once: bool = False
    """Whether the clock allows one activity in a period, and does not say when."""
    cycle: int = 0
    """The most periods between two renewals, or zero if the log shows no such cycle."""

    @property
    def behaviours(self) -> tuple[str, ...]:
        """The name of every logit, each of which has its own attention and player effect."""
        marks = [name for mark in self.marks for name in (f"{mark.name}_hurdle", mark.name)]
        return ("time", *marks, *(f"{self.category}={label}" for label in self.labels))

    @property
    def columns(self) -> int:
        """How many values an activity has: its marks, then its category."""
        return len(self.marks) + bool(self.labels)


class Scales(NamedTuple):
    """The part of a log's description that is numbers, from the training window alone."""

    log_unit: Float[Tensor, ""]
    """Log of the model's time unit, in hours for a dated log and else in the log's own unit."""
    shortest: Float[Tensor, ""]
    """The shortest usual gap."""
    window: Float[Tensor, ""]
    week: Float[Tensor, ""]
    grid: Float[Tensor, ""]
    """The tick of a coarse clock, or zero."""
    duration_tick: Float[Tensor, ""]
    center: Float[Tensor, " marks"]
    spread: Float[Tensor, " marks"]
    """Mean and standard deviation of each mark's log size."""
    largest: Float[Tensor, " marks"]
    gain: Float[Tensor, " marks"]
    """How far a mark's hurdle or size must shift for its mean to rise by one in logs."""
    period: Float[Tensor, ""]
    odds: Float[Tensor, "3 marks"]
    """Among players who ever would, the beta distribution of the share of their activities that
    have each mark; and the odds of being such a player."""
    shrinkage: Float[Tensor, " marks"]
    """How many of a player's own sizes count for as much as the population's mean."""
    rates: Float[Tensor, " levels"]
    """Where each level's activities in a period start from."""
    waits: Float[Tensor, " cycle"]
    """The shares of gaps of one period, of two, and so on."""


class Event(NamedTuple):
    """An activity or an outside event, as it enters a player's history."""

    kind: Int[Tensor, " lanes"]
    step: Float[Tensor, " lanes"]
    """Time since the previous entry."""
    gap: Float[Tensor, " lanes"]
    """The silence before the activity."""
    busy: Float[Tensor, " lanes"]
    """The dead time from the activity's start to its entry."""
    phase: Float[Tensor, " lanes"]
    """The activity's start, in weeks."""
    values: Float[Tensor, "columns lanes"]
    """The activity's marks and category; NaN where missing."""
    outside: Float[Tensor, "outside lanes"]
    """The outside event's standardised marks."""


class Pacing(NamedTuple):
    """What the hidden chain's counts and the calendar say about a player's next activity."""

    owed: Float[Tensor, " lanes"]
    """How many activities its period still holds, itself included."""
    left: Float[Tensor, " lanes"]
    """The time until that period ends, from where the wait begins; zero if there is no wait."""
    room: Float[Tensor, " lanes"]
    """The time from its start to the last moment at which the one after it may start."""
    after: Float[Tensor, " lanes"]
    """How many must start within that room; zero if none is to come."""
    boost: Float[Tensor, "marks lanes"]
    """The log of what outside events multiply each mark's mean by."""


class Row(NamedTuple):
    """A stretch of time at risk, perhaps an activity that ends it, then perhaps an entry."""

    player: Int[Tensor, " lanes"]
    reset: Bool[Tensor, " lanes"]
    """Whether this is the player's first row."""
    age: Float[Tensor, " lanes"]
    silence: Float[Tensor, " lanes"]
    """Time since the last entry and since the last activity, where the stretch begins."""
    phase: Float[Tensor, " lanes"]
    length: Float[Tensor, " lanes"]
    scored: Bool[Tensor, " lanes"]
    censored: Bool[Tensor, " lanes"]
    """Whether the activity is still running, so that its duration is a lower bound."""
    kind: Int[Tensor, " lanes"]
    step: Float[Tensor, " lanes"]
    busy: Float[Tensor, " lanes"]
    values: Float[Tensor, "columns lanes"]
    outside: Float[Tensor, "outside lanes"]
    pacing: Pacing | None = None


class Player(NamedTuple):
    """What stays the same throughout a player's history."""

    traits: Float[Tensor, "traits lanes"]
    effects: Float[Tensor, "behaviours lanes"]
