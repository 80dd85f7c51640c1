"""The records of a simulation: what its paths share, where each stands, and what they draw."""

from typing import NamedTuple

from jaxtyping import Bool, Float, Int, UInt32

from gamedyn_jax.core.devices import Tensor
from gamedyn_jax.engagement.process.network.network import (
    Memory,
)
from gamedyn_jax.engagement.process.schema import (
    Event,
    Player,
)


class Arm(NamedTuple):
    """One arm's state at the path's present time."""

    memory: Memory
    player: Player
    age: Float[Tensor, " arms"]
    silence: Float[Tensor, " arms"]
    """Both are negative while the last activity is still running."""
    elapsed: Float[Tensor, " arms"]
    """For how long a session of unknown length has been running, or -1 if there is none."""
    upcoming: Int[Tensor, " arms"]
    omitted: Int[Tensor, " arms"]
    """The places in `World.times` of the next outside event, and of a cancelled one or -1."""
    variant: Int[Tensor, " arms"]
    """Which events reach the player, as a row of `World.boosts`."""


class Span(NamedTuple):
    """The time that a path covers."""

    origin: Float[Tensor, " paths"]
    """On the clock of `World.times`."""
    phase: Float[Tensor, " paths"]
    horizon: Float[Tensor, " paths"]
    key: UInt32[Tensor, " paths"]
    period: Int[Tensor, " paths"]
    """The origin's, as a place in `World.edges`."""
    arrives: Bool[Tensor, " paths"]
    """Whether the session that is running at the origin is a newcomer's first, and so counts."""


class World(NamedTuple):
    """What all players share. Path `p` of every player lives in scenario `p % scenarios`."""

    times: Float[Tensor, " events"]
    """Sorted calendars end to end, each closed by an infinite time."""
    outside: Float[Tensor, "outside scenarios events"]
    shocks: Float[Tensor, "behaviours scenarios"]
    """Shifts of each logit."""
    edges: Float[Tensor, " edges"]
    """When each period begins."""
    boosts: Float[Tensor, "marks variants*scenarios*periods"]
    periods: Int[Tensor, ""]
    scenarios: Int[Tensor, ""]


class Queue(NamedTuple):
    """Starts, padded, each to be run `paths` times, as the jobs from `first` on."""

    arms: Arm
    spans: Span
    sizes: Int[Tensor, "5 1"]
    """As in `counts.Order`."""
    most: Int[Tensor, "1"]
    """The cap on a path's activities."""
    table: Int[Tensor, " cells"]
    jobs: Int[Tensor, " jobs"]
    count: Int[Tensor, "1"]
    """The first `count` of `jobs` are those in which anything happens."""

    @property
    def paths(self) -> Tensor:
        """How many each start has."""
        return self.sizes[2]


class Due(NamedTuple):
    """The activities that the chain has drawn, and that an arm has yet to place."""

    period: Int[Tensor, " arms"]
    """Counted from the origin's; -1 before the table is first read."""
    owed: Int[Tensor, " arms"]
    entry: Int[Tensor, " arms"]
    """The table's entry for the periods after."""


class Lanes(NamedTuple):
    """The paths in progress."""

    arm: Arm
    span: Span
    job: Int[Tensor, " paths"]
    """`first + start * paths + path`, where `first` is a multiple of `paths`."""
    finished: Bool[Tensor, " paths"]
    time: Float[Tensor, " paths"]
    rounds: Int[Tensor, " paths"]
    activities: Int[Tensor, " paths"]
    stalled: Bool[Tensor, " paths"]
    due: Due
    previous: Float[Tensor, " arms"]
    pending: Event
    """An activity that has started and waits for outside events within it to enter first."""
    remaining: Float[Tensor, " arms"]
    """The time until the pending activity enters."""
    taken: Int[Tensor, "1"]
    """How many of the queue's jobs have begun."""


class Drawn(NamedTuple):
    """What a round produced. The fields after `started` describe the activity that started."""

    job: Int[Tensor, " arms"]
    origin: Float[Tensor, " arms"]
    started: Bool[Tensor, " arms"]
    time: Float[Tensor, " arms"]
    previous: Float[Tensor, " arms"]
    """When the path's previous activity started, or -1."""
    gap: Float[Tensor, " arms"]
    busy: Float[Tensor, " arms"]
    values: Float[Tensor, "columns arms"]
    expected: Float[Tensor, "marks arms"]
    """Each mark's size times the chance of its hurdle."""


class Status(NamedTuple):
    """How some rounds went."""

    drained: Bool[Tensor, "1"]
    """Whether every job of the queue has begun."""
    running: Int[Tensor, " paths"]
    """Each lane's unfinished job, or -1."""
    events: Int[Tensor, "1"]
    capped: Int[Tensor, "1"]
    excess: Float[Tensor, "1"]
    """The largest ratio of intensity to bound among the candidates; never above one."""
