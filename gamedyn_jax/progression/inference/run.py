"""What every stage of one fit is told."""

from typing import NamedTuple

from gamedyn_jax.core.checkpoint import Checkpoint


class Budget(NamedTuple):
    """The number of chains, and where sampling stops if it has not converged."""

    chains: int
    draws: int
    seconds: float


class Run(NamedTuple):
    """A fit's seed and budget, where it keeps its progress, and whether it shows it."""

    seed: int
    budget: Budget
    checkpoint: Checkpoint
    progress: bool
