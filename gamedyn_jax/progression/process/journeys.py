"""How far players of a game of attempts get, exactly, and what easing a level changes.

There are finitely many kinds of player, by class, skill and patience, so nothing is simulated.
"""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import logit
from jaxtyping import Float

from gamedyn_jax.progression.process.attempts import all_odds, trait_weights
from gamedyn_jax.progression.process.parameters import Parameters
from gamedyn_jax.progression.process.spec import Spec
from gamedyn_jax.progression.process.utility import log_probability

KINDS = (0, 1, 2)
# Each round of the search for a pass rate cuts its error to about a quarter.
EASING_ROUNDS = 8
# A level is left after this many attempts at the latest, where neither chance would ever end it.
MOST_ATTEMPTS = 1e6


class Stay(NamedTuple):
    """What becomes of each kind of player who faces an attempt."""

    passes: Float[Array, "*losses classes skills patiences levels"]
    attempts: Float[Array, "*losses classes skills patiences levels"]


class Chances(NamedTuple):
    """The logit of a win and the chance of quitting first, ready to broadcast to every kind."""

    win: Float[Array, "losses classes skills 1 levels"]
    quit: Float[Array, "losses classes 1 patiences levels"]

    @classmethod
    def of(cls, parameters: Parameters, spec: Spec) -> "Chances":
        """Those of the game as it is."""
        win, play = (jnp.moveaxis(part, 2, 0) for part in all_odds(parameters, spec))
        return cls(win[:, :, :, None], jnp.exp(log_probability(-play))[:, :, None])

    def stays(self) -> tuple[Stay, Stay]:
        """The chance of passing and the attempts to come: on arrival, and by losses so far."""
        win, quit = jax.nn.sigmoid(self.win), self.quit
        # From the last count on nothing changes, so the number of attempts is geometric.
        ends = jnp.maximum(quit[-1] + (1 - quit[-1]) * win[-1], 1 / MOST_ATTEMPTS)
        tries = (1 - quit[-1]) / ends

        def backward(after: Stay, now: tuple[Array, Array]) -> tuple[Stay, Stay]:
            win, quit = now
            before = Stay(
                (1 - quit) * (win + (1 - win) * after.passes),
                (1 - quit) * (1 + (1 - win) * after.attempts),
            )
            return before, before

        return lax.scan(backward, Stay(tries * win[-1], tries), (win, quit), reverse=True)


class Journey(NamedTuple):
    """By kind of player and level: who arrives, of all who start, and their stay there."""

    arrive: Float[Array, "classes skills patiences levels"]
    stay: Stay

    @classmethod
    def of(cls, start: Array, stay: Stay) -> "Journey":
        """The journey of those who `start`, by kind."""
        passes = jnp.moveaxis(stay.passes, -1, 0)
        arrive = lax.scan(lambda here, passes: (here * passes, here), start, passes)[1]
        return cls(jnp.moveaxis(arrive, 0, -1), stay)

    def mean(self, values: Array) -> Float[Array, " levels"]:
        """The mean over those who arrive, however few they are."""
        arrive = self.arrive + 1e-30
        return (arrive / arrive.sum(KINDS, keepdims=True) * values).sum(KINDS)

    @property
    def pass_rates(self) -> Float[Array, " levels"]:
        """Wins over attempts."""
        return self.mean(self.stay.passes) / self.mean(self.stay.attempts)


def _present(parameters: Parameters, spec: Spec) -> tuple[Chances, Journey]:
    chances = Chances.of(parameters, spec)
    start = parameters.share[:, None, None] * trait_weights(parameters)[None]
    return chances, Journey.of(start, chances.stays()[0])


def _eased(chances: Chances, now: Journey, pass_rates: Array, together: bool) -> Journey:
    """The journey at these pass rates, or as it is where they are NaN.

    Unless levels are eased `together`, each is met by the players who meet it now.
    """
    chex.assert_shape(pass_rates, chances.win.shape[-1:])

    def improve(_: Array, carry: tuple[Array, Journey]) -> tuple[Array, Journey]:
        easing, last = carry
        gap = logit(pass_rates) - logit(jnp.clip(last.pass_rates, 1e-6, 1 - 1e-6))
        easing += jnp.where(jnp.isnan(pass_rates), 0, gap)
        stay = chances._replace(win=chances.win + easing[None, None, None, None]).stays()[0]
        return easing, Journey.of(now.arrive[..., 0], stay) if together else now._replace(stay=stay)

    return lax.fori_loop(0, EASING_ROUNDS, improve, (jnp.zeros_like(pass_rates), now))[1]


def _after(per_level: Array, passes: Array) -> Array:
    """The sum of `per_level` still to come for a player who has just passed each level."""

    def backward(later: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        return now[0] + now[1] * later, later

    levels = jnp.moveaxis(per_level, -1, 0), jnp.moveaxis(passes, -1, 0)
    return jnp.moveaxis(lax.scan(backward, 0 * passes[..., 0], levels, reverse=True)[1], 0, -1)


class Totals(NamedTuple):
    """Per player who starts the game: completions and attempts."""

    levels: Float[Array, "levels classes"]
    attempts: Float[Array, "levels classes"]


@jax.jit
def totals(parameters: Parameters, spec: Spec, pass_rates: Array | None = None) -> Totals:
    """The game as it is, or with the levels whose `pass_rates` are not NaN set to them."""
    chances, journey = _present(parameters, spec)
    if pass_rates is not None:
        journey = _eased(chances, journey, pass_rates, together=True)
    return Totals(*((journey.arrive * each).sum((1, 2)).T for each in journey.stay))


class Gains(NamedTuple):
    """What changing each level alone adds, per player who starts the game.

    `kept` is the share of those who now quit on it after a loss who would pass it.
    """

    levels: Float[Array, " levels"]
    attempts: Float[Array, " levels"]
    kept: Float[Array, " levels"]


@jax.jit
def gains(parameters: Parameters, spec: Spec, pass_rates: Array) -> Gains:
    """The effect of setting each level alone to its entry of `pass_rates`."""
    chances, now = _present(parameters, spec)
    (passes, attempts), eased = now.stay, _eased(chances, now, pass_rates, together=False).stay
    kept, spared = eased.passes - passes, attempts - eased.attempts
    return Gains(
        (now.arrive * kept * (1 + _after(passes, passes))).sum(KINDS),
        (now.arrive * (kept * _after(attempts, passes) - spared)).sum(KINDS),
        now.mean(kept) / jnp.maximum(now.mean(1 - chances.quit[0] - passes), 1e-6),
    )


@jax.jit
def prospects(parameters: Parameters, spec: Spec) -> Float[Array, "losses ... levels"]:
    """The levels that each kind of player will still complete, from every situation."""
    passes = Chances.of(parameters, spec).stays()[1].passes
    return passes * (1 + _after(passes[0], passes[0]))[None]
