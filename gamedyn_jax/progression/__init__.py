"""Who plays the next level, and why: a dynamic model of play-or-quit decisions."""

from gamedyn_jax.progression.panel import Panel

__all__ = ["Panel"]
