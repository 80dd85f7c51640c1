"""The model of attempts as plain float64 loops over each kind of player, attempt by attempt."""

import itertools

import numpy as np
import pandas as pd
from scipy import special, stats

from gamedyn_jax import progression
from tests.progression.oracle import worth

# Four levels, with every term at work.
GAME = progression.EXAMPLE_GAME._replace(
    difficulty=(-1.0, 2.2, -0.5, 0.3),
    level_effects=(0.0, 0.2, -0.9, 0.1),
    retry_effects=(-0.3, 0.4, 0.0, -0.2),
    frustration_trend=-0.2,
    affinity=0.4,
)
# Losses by level, whether the last level was won, and whether the player is still active.
PLAYERS = {
    "finisher": ([0, 3, 0, 1], True, False),
    "gave up at once": ([1], False, False),
    "left after a win": ([0, 2], True, False),
    "persistent, still trying": ([1, 40, 17], False, True),
    "just begun": ([0], True, True),
    "worn out": ([0, 22], False, False),
}


def rows_of(players=PLAYERS):
    rows = [
        (name, level, won, active)
        for name, (losses, passed, active) in players.items()
        for level, lost in enumerate(losses, 1)
        for won in [False] * lost + [True] * (passed or level < len(losses))
    ]
    return pd.DataFrame(rows, columns=["player", "level", "won", "active"])


def panel_of(rows, levels=4):
    return progression.read_panel(rows, completed="won", active="active", levels=levels)


def kinds(p):
    """The share of each kind of player, with their class, skill and patience."""
    skills, patiences = (np.arange(9) - 4) / 2**0.5, (np.arange(7) - 3) / 1.5**0.5
    for group, s in itertools.product(range(len(p.share)), range(9)):
        given = stats.binom.pmf(range(7), 6, 0.5) * np.exp(p.affinity * skills[s] * patiences)
        for weight, patience in zip(given / given.sum(), patiences, strict=True):
            yield p.share[group] * stats.binom.pmf(s, 8, 0.5) * weight, (group, skills[s], patience)


def arrival(p, group, level, discount):
    last = level == len(p.difficulty)
    later = p.completion if last else worth(arrival(p, group, level + 1, discount))
    return p.accomplishment[group] + p.accomplishment_trend * np.log(level) + discount * later


def chances(p, kind, level, losses, discount=0.9):
    """Of making this attempt, and of winning it."""
    (group, skill, patience), losses = kind, min(losses, 15)
    value = arrival(p, group, level, discount)
    if losses:
        value -= p.frustration[group] + p.frustration_trend * np.log(level)
        value -= p.discouragement * np.log((1 + losses) / 2)
        value += p.retry_effects[level - 1] + p.retry_spread * patience
    else:
        value += p.level_effects[level - 1] + p.patience_spread * patience
    ease = p.skill[group] + p.skill_spread * skill + p.practice * np.log(1 + losses)
    play = 1.0 if (level, losses) == (1, 0) else special.ndtr(value)
    return play, special.expit(ease - p.difficulty[level - 1])


def follow(p, rows, discount=0.9):
    """One player's likelihood by kind, their chance of going on after each attempt, their state."""
    weights, each = (np.array(part, object) for part in zip(*kinds(p), strict=True))
    weights, going_on, (level, losses) = weights.astype(float), [], (1, 0)
    for won in [*rows.won, None]:
        if level > len(p.difficulty):
            break
        play, win = np.array([chances(p, kind, level, losses, discount) for kind in each]).T
        going_on.append(weights @ play / weights.sum())
        if won is None:
            weights = weights * (1 if rows.active.iloc[0] else 1 - play)
        else:
            weights = weights * play * (win if won else 1 - win)
            level, losses = level + won, (losses + 1) * (not won)
    return weights, going_on[1:], (level, losses)


def journey(p, kind, level=1, losses=0):
    """One kind's `(2, levels)` completions and attempts from a situation, by listing every case."""
    found, here = np.zeros((2, len(p.difficulty))), 1.0
    for index in range(level - 1, len(p.difficulty)):
        play, win = np.array([chances(p, kind, index + 1, k) for k in range(16)]).T
        counts = np.minimum(np.arange(losses, 20_000), 15)
        play, win = play[counts], win[counts]
        tries = here * play * np.append(1, np.cumprod(play * (1 - win))[:-1])
        found[:, index] = tries @ win, tries.sum()
        here, losses = found[0, index], 0
    return found


def totals(p):
    return sum(weight * journey(p, kind) for weight, kind in kinds(p))
