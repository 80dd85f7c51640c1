"""The progression models on two real games, beside the predictors that analysts use.

    python benchmarks/levels_real.py eidolon --data DIR [--method mcmc] [--whole]
    python benchmarks/levels_real.py jo-wilder --data DIR [--method mcmc] [--whole]

DIR holds eidolon-levels.csv.gz and jo-wilder-levels.csv; the docs say where each comes from.
Scores are five-fold by player. With --whole, it times one fit to all players instead.
"""

import argparse
import time
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

from gamedyn_jax import progression
from gamedyn_jax.progression import Model, Panel

FOLDS = 5


def read(game: str, data: Path) -> Panel:
    if game == "eidolon":
        file = data / "eidolon-levels.csv.gz"
        return progression.read_panel(file, completed="won", active="active", levels=107)
    return progression.read_panel(data / "jo-wilder-levels.csv", operations="clicks", levels=23)


def with_past(model: Model, panel: Panel) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The model's decisions, with a `cell` that has a rate of its own, and the player's past."""
    if model.spec.attempts:
        table = model.attempts(panel)
        by_player = (~table.won).groupby(table.player)
        past = {"tries": table.attempt, "all": by_player.cumcount(), "lost": by_player.cumsum()}
        past = {name: np.log1p(values) for name, values in past.items()}
        inputs = pd.DataFrame(past | {f"{name}_won": v * table.won for name, v in past.items()})
        return table.assign(cell=2 * table.level + table.won, group=table.won), inputs
    table, past = model.decisions(panel), panel.to_frame()
    past["last"] = np.log(past.operations / model.points[past.level - 1])
    by_player = past.groupby("player")["last"]
    past["before"], past["mean"] = by_player.shift(), by_player.cumsum() / past.level
    squares = (past["last"] ** 2).groupby(past.player).cumsum() / past.level
    past["spread"] = np.sqrt((squares - past["mean"] ** 2).clip(0))
    joined = table.merge(past.assign(level=past.level + 1), on=["player", "level"], how="left")
    return table.assign(cell=table.level, group=0), joined[["last", "before", "mean", "spread"]]


def peers(train: tuple, test: tuple) -> dict[str, np.ndarray]:
    """One rate per level and outcome, shrunk by 10 decisions; a logit and trees on top of it."""
    known = train[0]
    cells = known.groupby("cell").played.agg(["sum", "size"])

    def rate(table: pd.DataFrame) -> np.ndarray:
        usual = table.group.map(known.groupby("group").played.mean()).to_numpy()
        played, size = cells.reindex(table.cell, fill_value=0).to_numpy().T
        return (played + 10 * usual) / (size + 10)

    starts = [np.log(rate(table) / (1 - rate(table))) for table, _ in (train, test)]
    wide = [
        np.column_stack([s, t.group, x]) for s, (t, x) in zip(starts, (train, test), strict=True)
    ]
    logit = LogisticRegression(max_iter=1000).fit(wide[0], known.played)
    settings = {"objective": "binary", "learning_rate": 0.03, "num_leaves": 6, "verbose": -1}
    settings |= {"min_data_in_leaf": 200, "lambda_l2": 10, "num_threads": 1, "extra_trees": True}
    trees = lightgbm.train(
        settings, lightgbm.Dataset(wide[0], known.played, init_score=starts[0]), 150
    )
    return {
        "rate per level": rate(test[0]),
        "logit": logit.predict_proba(wide[1])[:, 1],
        "LightGBM": 1 / (1 + np.exp(-starts[1] - trees.predict(wide[1], raw_score=True))),
    }


def cross_validate(panel: Panel, method: str) -> None:
    fold = np.random.default_rng(0).permutation(len(panel.players)) % FOLDS
    scored, predicted = [], []
    for index in range(FOLDS):
        train, test = panel.select(fold != index), panel.select(fold == index)
        model = progression.fit(train, method=method, progress=False)
        table, inputs = with_past(model, test)
        play = pd.DataFrame(
            {"model": table.probability} | peers(with_past(model, train), (table, inputs))
        )
        scored.append(-np.log(play.where(table.played, 1 - play, axis=0)).set_index(table.player))
        predicted.append(model.survival(test).predicted)
    losses = pd.concat(scored)
    print(f"Log loss per decision, {FOLDS}-fold by player, {len(losses):,} decisions")
    for name in losses:
        gap = (losses[name] - losses["model"]).groupby("player").sum()
        error = gap.std() * np.sqrt(len(gap)) / len(losses)
        print(
            f"  {name:<15}{losses[name].mean():.4f}   {gap.sum() / len(losses):+.4f} +- {error:.4f}"
        )
    miss = (np.mean(predicted, 0) - model.survival(panel).observed).abs().max()
    print(f"Largest error in survival, over the held-out folds together: {miss:.4f}")


def whole_fit(panel: Panel, method: str) -> None:
    began = time.process_time()
    model = progression.fit(panel, method=method, progress=False)
    print(f"{time.process_time() - began:.0f} CPU s, {model.record.gradients:,} gradients\n{model}")
    survival, decisions = model.survival(panel), model.decisions(panel)
    print(f"Largest error in survival: {(survival.predicted - survival.observed).abs().max():.4f}")
    print(f"Quits: {(1 - decisions.probability).sum():.0f} for {(~decisions.played).sum()} seen")
    if model.spec.attempts:
        print(model.level_review(panel).head().round(2).to_string(index=False))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("game", choices=["eidolon", "jo-wilder"])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--method", choices=["map", "mcmc"], default="map")
    parser.add_argument("--whole", action="store_true")
    options = parser.parse_args()
    (whole_fit if options.whole else cross_validate)(
        read(options.game, options.data), options.method
    )
