"""Simulated games of attempts."""

import numpy as np
import pandas as pd
from scipy import special

from gamedyn_jax.core.errors import InputError
from gamedyn_jax.core.limits import check_count, check_limit
from gamedyn_jax.progression.process.attempts import MAX_LOSSES, all_odds, trait_weights
from gamedyn_jax.progression.process.parameters import Parameters, check_values, conform
from gamedyn_jax.progression.process.spec import Spec

_LEVELS = np.arange(1, 31)
# A 30-level puzzle game. Level 12 is a wall; level 20 is not hard, but a fifth never try it.
EXAMPLE_GAME = Parameters(
    share=(0.6, 0.4),
    skill=(-0.4, 0.6),
    accomplishment=(0.15, 0.22),
    frustration=(0.6, 0.3),
    skill_spread=0.5,
    practice=0.1,
    patience_spread=0.25,
    retry_spread=0.4,
    affinity=0.0,
    accomplishment_trend=0.015,
    frustration_trend=0.0,
    discouragement=0.1,
    completion=2.5,
    difficulty=np.where(_LEVELS == 12, 1.8, -1.6 + 0.02 * _LEVELS + 0.5 * np.sin(2.0 * _LEVELS)),
    level_effects=-1.6 * (_LEVELS == 20),
)


def simulate_attempts(
    players: int = 2000,
    seed: int = 0,
    parameters: Parameters = EXAMPLE_GAME,
    spec: Spec | None = None,
) -> pd.DataFrame:
    """A row per attempt of simulated players: player, level, won.

    By default the game has 30 levels. Level 12 is a wall, and level 20 loses players untried.
    """
    players, spec = check_count("players", players), (spec or Spec()).given(attempts=True)
    parameters = conform(parameters, spec)
    check_values(parameters)
    if any(value.ndim > 1 for value in parameters.present().values()):
        raise InputError("simulate_attempts takes one value per class, not one row per player.")
    rng, found = np.random.default_rng(seed), all_odds(parameters, spec)
    win, play = special.expit(found.win), special.ndtr(found.play)
    weights = np.multiply.outer(parameters.share, np.asarray(trait_weights(parameters), float))
    drawn = rng.choice(weights.size, players, p=weights.ravel() / weights.sum())
    group, skill, patience = np.unravel_index(drawn, weights.shape)
    who, (index, losses) = np.arange(players), np.zeros((2, players), int)
    rounds, rows, levels = [], 0, len(parameters.difficulty)
    while len(who):
        won = rng.random(len(who)) < win[group[who], skill[who], losses, index]
        rounds.append((who, index + 1, won))
        check_limit("simulated rows", rows := rows + len(who), "Ask for fewer players.")
        index, losses = index + won, np.minimum(losses + 1, MAX_LOSSES) * ~won
        chance = play[group[who], patience[who], losses, np.minimum(index, levels - 1)]
        stays = (rng.random(len(who)) < chance) & (index < levels)
        who, index, losses = who[stays], index[stays], losses[stays]
    columns = map(np.concatenate, zip(*rounds, strict=True))
    frame = pd.DataFrame(dict(zip(("player", "level", "won"), columns, strict=True)))
    return frame.sort_values("player", kind="stable", ignore_index=True)
