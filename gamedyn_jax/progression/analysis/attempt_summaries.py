"""What a model of attempts says about the players that a panel holds, and about new ones."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from scipy import special

from gamedyn_jax.progression.analysis.prospects import survival_table
from gamedyn_jax.progression.data.attempt_packing import QUIT, WON, History, history, pack
from gamedyn_jax.progression.data.panel import Panel
from gamedyn_jax.progression.inference.estimate import Estimate, interval
from gamedyn_jax.progression.process import attempts, journeys
from gamedyn_jax.progression.process.attempts import MAX_LOSSES, SKILLS
from gamedyn_jax.progression.process.parameters import Parameters
from gamedyn_jax.progression.process.spec import Spec

# Attempts that are worked through at a time, which bounds the memory.
BLOCK = 8192
DRAWS = 200


@jax.jit
def _events(parameters: Parameters, spec: Spec) -> tuple[Array, Array]:
    """`(classes, traits, events, losses, levels)` log probabilities, and the traits' weights."""
    found = attempts.events(attempts.all_odds(parameters, spec))
    return jnp.stack(found, 2), attempts.trait_weights(parameters)


def _blocks(panel: Panel) -> Iterator[tuple[Panel, History]]:
    """The players in order, a few at a time."""
    cuts = np.flatnonzero(np.diff(panel.attempts.cumsum() // BLOCK)) + 1
    for players in np.split(np.arange(len(panel.players)), cuts):
        yield (part := panel.select(players)), history(part)


def _kinds(totals: np.ndarray, share: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From sums of events, two factors whose product with the traits' weights is `pi L`, scaled."""
    skill, patience = np.split(totals, [len(SKILLS.values)], axis=1)
    most = [part.max(1, keepdims=True) for part in (skill, patience)]
    score = np.log(np.maximum(share, 1e-300))[:, None, None] + most[0] + most[1]
    return np.exp(skill - most[0]), np.exp(patience - most[1] + score - score.max(0))


def _quitting(
    skill: np.ndarray, patience: np.ndarray, weights: np.ndarray, logs: np.ndarray
) -> Any:
    """The chance of quitting, from `_kinds` and its logarithm by class and trait."""
    each = (weights.T @ skill) * patience
    return (each * np.exp(logs[:, len(SKILLS.values) :])).sum((0, 1)) / each.sum((0, 1))


def attempt_decisions(estimate: Estimate, panel: Panel) -> pd.DataFrame:
    """Each attempt that a decision followed, and the probability of another, given the past."""
    estimate.check(panel)
    draws = estimate.typical(estimate.affordable_draws(panel, DRAWS))
    tables = [jax.device_get(_events(draw, estimate.spec)) for draw in draws]
    frames = []
    for part, ((level, losses, player), event) in _blocks(panel):
        follows = np.flatnonzero(player[1:] == player[:-1]) + 1
        first = np.searchsorted(player, player[follows])
        situation, size = (
            np.minimum(losses, MAX_LOSSES) * panel.levels + level - 1,
            (MAX_LOSSES + 1) * panel.levels,
        )
        quits = np.zeros(len(follows))
        for draw, (table, weights) in zip(draws, tables, strict=True):
            table = table.reshape(*table.shape[:2], -1)
            so_far = table.take(event * size + situation, 2).cumsum(2, dtype=float)
            before = np.where(first > 0, so_far.take(first - 1, 2), 0)
            kinds = _kinds(so_far.take(follows - 1, 2) - before, draw.share)
            logs = table.take(QUIT * size + situation[follows], 2)
            quits += _quitting(*kinds, weights, logs) / len(draws)
        frame = {"player": part.players[player[follows]], "level": level[follows - 1]}
        frame |= {"attempt": losses[follows - 1] + 1, "won": event[follows - 1] == WON}
        frame |= {"played": event[follows] != QUIT, "probability": estimate.tempered(1 - quits)}
        frames.append(pd.DataFrame(frame))
    return pd.concat(frames, ignore_index=True)


def decisions(estimate: Estimate, panel: Panel) -> pd.DataFrame:
    """The same decisions, each under the level that the next attempt would be at."""
    table = attempt_decisions(estimate, panel)
    return table.assign(level=table["level"] + table["won"]).drop(columns=["attempt", "won"])


def mean_memberships(estimate: Estimate, panel: Panel) -> np.ndarray:
    """Eq. 24: `(classes, players)` probabilities."""
    estimate.check(panel)
    visits, draws = (
        jax.device_put(pack(panel)),
        estimate.typical(estimate.affordable_draws(panel, DRAWS)),
    )
    joints = (attempts.joint_log_likelihood(draw, visits, estimate.spec) for draw in draws)
    total = sum(special.softmax(np.asarray(joint, float), axis=1) for joint in joints)
    return np.transpose(total / len(draws))[:, : len(panel.players)]


def outlook(estimate: Estimate, panel: Panel) -> pd.DataFrame:
    """For each active player, the chance of making no other attempt, and the levels to come."""
    estimate.check(panel)
    waiting = panel.select(panel.active & ~panel.finished)
    index, losses = waiting.completed, np.minimum(waiting.losses.unfinished, MAX_LOSSES)
    draws, visits = estimate.typical(estimate.affordable_draws(waiting, 50)), pack(waiting)
    quits, left = np.zeros((2, len(index)))
    for draw in draws:
        totals = np.asarray(attempts.player_totals(draw, visits, estimate.spec), float)
        skill, patience = _kinds(totals[..., : len(index)], draw.share)
        table, weights = jax.device_get(_events(draw, estimate.spec))
        quits += _quitting(skill, patience, weights, table[:, :, QUIT, losses, index]) / len(draws)
        each = np.einsum("csn,sp,cpn->ncsp", skill, weights, patience)
        ahead = np.asarray(journeys.prospects(draw, estimate.spec))[losses, ..., index]
        left += (each * ahead).sum((1, 2, 3)) / each.sum((1, 2, 3)) / len(draws)
    frame = {"player": waiting.players, "level": index + 1, "p_quit": quits, "levels_left": left}
    return pd.DataFrame(frame)


def _completions(estimate: Estimate, panel: Panel) -> tuple[np.ndarray, np.ndarray]:
    """`(levels, classes + 1)` shares who complete each level, the last of all players."""
    estimate.check(panel)

    def shares(parameters: Parameters) -> np.ndarray:
        levels = np.asarray(journeys.totals(parameters, estimate.spec).levels, float)
        return np.column_stack([levels / np.maximum(parameters.share, 1e-30), levels.sum(1)])

    centre, draws = estimate.posterior(shares, DRAWS)
    return centre.clip(0, 1), draws.clip(0, 1)


def survival(estimate: Estimate, panel: Panel, seed: int) -> pd.DataFrame:
    """Figure 2a from level 1."""
    predicted, draws = (part[..., -1] for part in _completions(estimate, panel))
    return survival_table(panel, 0, predicted, draws, np.random.default_rng(seed))


def class_survival(estimate: Estimate, panel: Panel) -> dict[str, np.ndarray]:
    """Figure 2b: `(levels, classes)` predicted, low and high."""
    predicted, draws = (part[..., :-1] for part in _completions(estimate, panel))
    return {"predicted": predicted} | interval(draws, predicted)
