"""Is the gain from easing a level right, on players who do not follow the model?

    python benchmarks/levels_easing.py gains [--players 5000] [--seeds 3]
    python benchmarks/levels_easing.py scale [--method mcmc]

In each game, level 12 is a wall, and level 22 is not hard but loses as large a share for another
reason. The truth comes from playing the changed game with a million players.
"""

import argparse
import resource
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

from gamedyn_jax import progression

WALL, DULL = 12, 22


class Players(NamedTuple):
    """Those about to decide: their patience, losses on this level, and fading losses before."""

    patience: np.ndarray
    losses: np.ndarray
    fatigue: np.ndarray


def logistic(them: Players) -> np.ndarray:
    """Each loss wears a little more."""
    after_loss = expit(-2.9 - them.patience + 0.05 * them.losses)
    return np.where(them.losses > 0, after_loss, expit(-4.6 - 0.5 * them.patience))


def allowance(them: Players) -> np.ndarray:
    """Each player puts up with a fixed number of losses on one level."""
    return np.where(them.losses > np.exp(1.9 + 0.8 * them.patience), 1, 0.01)


def tiring(them: Players) -> np.ndarray:
    """Losses on earlier levels count too, and fade with each attempt."""
    return expit(-4.8 - 0.8 * them.patience + 0.9 * (them.losses > 0) + 0.3 * them.fatigue)


class Game(NamedTuple):
    """Each level's difficulty and the share who never try it, and the chance of quitting."""

    difficulty: np.ndarray
    untried: np.ndarray
    quits: Callable[[Players], np.ndarray]

    def eased(self, level: int, by: float) -> "Game":
        index = np.arange(len(self.difficulty))
        return self._replace(difficulty=self.difficulty - by * (index == level - 1))


def play(game: Game, players: int, seed: int) -> pd.DataFrame:
    """A row per attempt. Skill is skewed and goes with patience; losses teach a little."""
    rng, levels = np.random.default_rng(seed), len(game.difficulty)
    patience = rng.standard_normal(players)
    skill = 0.25 * patience + 0.35 * (rng.gamma(4, size=players) - 4)
    who, (index, losses), fatigue = np.arange(players), np.zeros((2, players), int), 0 * skill
    rounds = []
    while len(who):
        chance = expit(skill[who] - game.difficulty[index] + 0.4 * (1 - 0.7**losses))
        won = rng.random(len(who)) < chance
        rounds.append((who.astype(np.int32), (index + 1).astype(np.int16), won))
        index, losses, fatigue = index + won, (losses + 1) * ~won, 0.85 * fatigue + ~won
        stays = rng.random(len(who)) >= game.quits(Players(patience[who], losses, fatigue))
        stays &= rng.random(len(who)) >= won * game.untried[np.minimum(index, levels - 1)]
        who, index, losses, fatigue = (
            x[stays & (index < levels)] for x in (who, index, losses, fatigue)
        )
    columns = map(np.concatenate, zip(*rounds, strict=True))
    return pd.DataFrame(dict(zip(("player", "level", "won"), columns, strict=True)))


def make_game(levels: int, quits: Callable[[Players], np.ndarray]) -> Game:
    level = np.arange(1, levels + 1)
    difficulty = np.linspace(-1.6, -0.6, levels) + 0.4 * np.sin(2.0 * level)
    difficulty[WALL - 1] = 1.9
    game = Game(difficulty, np.zeros(levels), quits)
    wins = play(game, 20_000, 0).groupby("level").won.sum()
    return game._replace(untried=(level == DULL) * (1 - wins[WALL] / wins[WALL - 1]))


def gains(players: int, seeds: int) -> None:
    def outcome(game: Game, level: int) -> tuple[float, float]:
        found = [play(game, 250_000, seed) for seed in range(4)]
        rate = np.mean([rows.won[rows.level == level].mean() for rows in found])
        return sum(rows.won.sum() for rows in found) / 1e6, rate

    for quits in (logistic, allowance, tiring):
        game = make_game(40, quits)
        now, changes = outcome(game, WALL)[0], {}
        for level in (WALL, DULL):
            levels, rate = outcome(game.eased(level, 1.5), level)
            changes[level] = rate, levels - now
        print(f"{quits.__name__}: {now:.1f} levels per player; each loses {game.untried.max():.0%}")
        for seed in range(seeds):
            panel = progression.read_panel(
                play(game, players, 10 + seed), completed="won", levels=40
            )
            model = progression.fit(panel, method="map", progress=False)
            review = model.level_review(panel).set_index("level").gain_if_eased
            for level, (rate, truth) in changes.items():
                table = model.what_if(panel, pass_rates={level: rate})
                row = table.set_index(["class", "quantity"]).loc["all", "levels"]
                print(
                    f"  level {level} to {rate:.0%}: truth {truth:.2f}, model {row.change:.2f} "
                    f"({row.low:.2f} to {row.high:.2f}); in the review {review[level]:.2f}, "
                    f"rank {review.index.get_loc(level) + 1}",
                    flush=True,
                )


def scale(method: str) -> None:
    rows = play(make_game(200, logistic), 100_000, 1)
    began, wall = time.process_time(), time.perf_counter()
    panel = progression.read_panel(rows, completed="won", levels=200)
    model = progression.fit(panel, method=method, progress=False)
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(
        f"{len(rows):,} attempts read and fitted in {time.process_time() - began:.0f} CPU s "
        f"({time.perf_counter() - wall:.0f} s of wall time) and {memory:.1f} GB\n{model}"
    )
    survival = model.survival(panel)
    print(f"Largest error in survival: {(survival.predicted - survival.observed).abs().max():.4f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["gains", "scale"])
    parser.add_argument("--players", type=int, default=5000)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--method", choices=["map", "mcmc"], default="map")
    options = parser.parse_args()
    if options.study == "gains":
        gains(options.players, options.seeds)
    else:
        scale(options.method)
