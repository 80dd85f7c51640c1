"""The progression model on a real game, against the simple predictors that analysts use.

    python benchmarks/levels_jo_wilder.py --data DIR [--mcmc]

DIR holds jo-wilder-levels.csv (Field Day Lab, Open Game Data; MIT licence).
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
from statsmodels.discrete.discrete_model import Probit

from gamedyn_jax import progression
from gamedyn_jax.progression import Panel

FOLDS = 5


def with_past_clicks(decisions: pd.DataFrame, panel: Panel, points: np.ndarray) -> pd.DataFrame:
    """A dummy per level, the last level's log clicks over its median, and their running mean."""
    past = panel.to_frame()
    past["last"] = np.log(past.operations / points[past.level - 1])
    past["running"] = past.groupby("player")["last"].cumsum() / past.level
    joined = decisions.merge(past.assign(level=past.level + 1), on=["player", "level"], how="left")
    levels = pd.Categorical(joined.level, range(4, panel.levels + 1))
    return pd.get_dummies(levels, dtype=float).join(joined[["last", "running"]])


def cross_validate(panel: Panel, classes: list[int]) -> None:
    fold = np.random.default_rng(0).permutation(len(panel.players)) % FOLDS
    scored = []
    for index in range(FOLDS):
        train, test = panel.select(fold != index), panel.select(fold == index)
        found = {}
        for count in classes:
            model = progression.fit(train, progression.Spec(classes=count), "map", progress=False)
            held_out = model.decisions(test)
            found[f"{count} classes"] = held_out.probability
        known = model.decisions(train)
        found["rate per level"] = held_out.level.map(known.groupby("level").played.mean())
        probit = Probit(known.played, with_past_clicks(known, train, model.points)).fit(disp=False)
        found["probit"] = probit.predict(with_past_clicks(held_out, test, model.points))
        play = pd.DataFrame(found)
        loss = -np.log(play.where(held_out.played, 1 - play, axis=0))
        scored.append(loss.set_index(held_out.player))
    losses = pd.concat(scored)
    print(f"Log loss per decision, {FOLDS}-fold by player, {len(losses):,} decisions")
    for name in losses:
        gap = (losses[name] - losses["rate per level"]).groupby("player").sum()
        error = gap.std() * np.sqrt(len(gap)) / len(losses)
        print(
            f"  {name:<15}{losses[name].mean():.4f}   "
            f"less one rate per level's: {gap.sum() / len(losses):+.4f} +- {error:.4f}"
        )


def whole_fit(panel: Panel, method: str) -> None:
    began, wall = time.process_time(), time.perf_counter()
    model = progression.fit(panel, method=method, progress=False)
    print(f"{time.process_time() - began:.0f} CPU s, {time.perf_counter() - wall:.0f} s wall")
    survival = model.survival(panel)
    print(model)
    print(f"Largest error in survival: {(survival.predicted - survival.observed).abs().max():.4f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--mcmc", action="store_true", help="time the default fit instead")
    parser.add_argument("--classes", type=int, nargs="+", default=[2])
    options = parser.parse_args()
    file = options.data / "jo-wilder-levels.csv"
    runs = progression.read_panel(file, operations="clicks", levels=23)
    whole_fit(runs, "mcmc" if options.mcmc else "map")
    if not options.mcmc:
        cross_validate(runs, options.classes)
