"""What a panel shows before any model is fitted: the paper's Section 2."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from gamedyn_jax.core.errors import InputError
from gamedyn_jax.progression.data.packing import check_panel, log_efficiency, pack
from gamedyn_jax.progression.data.panel import Panel
from gamedyn_jax.progression.process.beliefs import Beliefs, predict
from gamedyn_jax.progression.process.spec import Spec


def _attrition(panel: Panel) -> pd.DataFrame:
    """By level: the players who completed it, those who quit before it, and the quitters' share."""
    stopped = np.bincount(panel.completed, minlength=panel.levels + 1)
    players = stopped[::-1].cumsum()[::-1][1:]
    quits = np.bincount(panel.completed[panel.quit], minlength=panel.levels)
    frame = pd.DataFrame(
        {"level": np.arange(1, panel.levels + 1), "players": players, "quits": quits}
    )
    return frame.assign(attrition=frame["quits"] / (frame["quits"] + frame["players"]))


def attempt_table(panel: Panel) -> pd.DataFrame:
    """By level: reached, attempts, wins, pass_rate, quit_after_loss and quit_untried.

    A player reaches a level by winning the one before. The pass rate is wins over attempts.
    """
    losses, index, stuck = panel.losses, panel.level - 1, ~panel.finished

    def on_last_level(values: np.ndarray) -> np.ndarray:
        return np.bincount(panel.completed[stuck], values[stuck], panel.levels).astype(int)

    wins = np.bincount(index, minlength=panel.levels)
    attempts = wins + np.bincount(index, losses.completed, panel.levels).astype(int)
    attempts += on_last_level(losses.unfinished)
    return pd.DataFrame(
        {
            "level": np.arange(1, panel.levels + 1),
            "reached": np.append(len(panel.players), wins[:-1]),
            "attempts": attempts,
            "wins": wins,
            "pass_rate": wins / np.where(attempts, attempts, np.nan),
            "quit_after_loss": on_last_level(panel.quit & (losses.unfinished > 0)),
            "quit_untried": on_last_level(panel.quit & (losses.unfinished == 0)),
        }
    )


def quit_table(panel: Panel) -> pd.DataFrame:
    """By level: reached, quit, quit_rate, and the median rate of the three levels on each side."""
    table = _attrition(panel)
    reached = np.append(len(panel.players), table["players"][:-1])
    rate = table["quits"] / np.where(reached, reached, np.nan)
    nearby = pd.concat([rate.shift(by) for by in (-3, -2, -1, 1, 2, 3)], axis=1).median(axis=1)
    return table[["level"]].assign(
        reached=reached, quit=table["quits"], quit_rate=rate, quit_rate_nearby=nearby
    )


def observed_survival(panel: Panel, warmup: int) -> pd.DataFrame:
    """Of those who completed the warm-up, the share who complete each level (Kaplan-Meier).

    It is NaN past the last level on which anyone has decided, unless everyone has quit by then.
    """
    table = _attrition(panel).iloc[warmup:].reset_index(drop=True)
    stays = 1 - table["attrition"]
    observed = stays.cumprod(skipna=False).mask(stays.eq(0).cummax(), 0.0)
    return pd.DataFrame({"level": table["level"], "observed": observed})


def _with_efficiency(panel: Panel) -> pd.DataFrame:
    efficiency = panel.schedule()[panel.level - 1] / panel.operations
    return pd.DataFrame(
        {"level": panel.level, "operations": panel.operations, "efficiency": efficiency}
    )


def level_table(panel: Panel) -> pd.DataFrame:
    """Table 1: points, attrition, and the spread of operations and efficiency, by level."""
    spread = _with_efficiency(panel).groupby("level").agg(["mean", "std", "min", "max"])
    suffixes = {"mean": "", "std": "_sd", "min": "_min", "max": "_max"}
    spread.columns = [name + suffixes[statistic] for name, statistic in spread.columns]
    return _attrition(panel).assign(points=panel.schedule()).join(spread, on="level")


def efficiency_by_exit(panel: Panel, exits: Sequence[int] | None = None) -> pd.DataFrame:
    """Figure 1: mean efficiency by level, for players who stopped after each of `exits` levels.

    By default those are a quarter, a half, three quarters and all of the game.
    """
    if exits is None:
        exits = [-(-panel.levels * quarter // 4) for quarter in (1, 2, 3, 4)]
    frame = _with_efficiency(panel).assign(exit=panel.completed[panel.owner])
    frame = frame[frame["exit"].isin(exits) & (panel.quit | panel.finished)[panel.owner]]
    grouped = frame.groupby(["exit", "level"])["efficiency"]
    return grouped.agg(players="size", efficiency="mean").reset_index()


def efficiency_regression(panel: Panel, spec: Spec | None = None) -> pd.DataFrame:
    """Eq. 4 by least squares over all players, after the warm-up: term, estimate, error."""
    spec = spec or Spec()
    check_panel(panel, spec)
    efficiency = log_efficiency(panel, panel.schedule())
    rows = np.flatnonzero(panel.level > spec.warmup)
    x, y = efficiency[rows - 1], efficiency[rows]
    if len(rows) < 4 or np.ptp(x) == 0 or np.ptp(y) == 0:
        raise InputError(
            "The regression needs four levels after the warm-up whose efficiency varies."
        )
    (slope, intercept), covariance = np.polyfit(x, y, 1, cov=True)
    squares = ((y - intercept - slope * x) ** 2).sum()
    variance = squares / (len(y) - 2)
    return pd.DataFrame(
        [
            ("baseline", intercept, np.sqrt(covariance[1, 1])),
            ("persistence", slope, np.sqrt(covariance[0, 0])),
            ("variance", variance, variance * np.sqrt(2 / (len(y) - 2))),
            ("r_squared", 1 - squares / (len(y) * y.var()), np.nan),
            # The paper's 0.94 is of this kind: it counts the mean as explained.
            ("r_squared_about_zero", 1 - squares / (y @ y), np.nan),
        ],
        columns=["term", "estimate", "error"],
    )


def preliminary_regression(panel: Panel, spec: Spec | None = None) -> pd.DataFrame:
    """Section 2's logit of playing on believed log efficiency, with a dummy for each level.

    As in the paper, the mean, its square and the variance are divided by 10. Levels on which
    everyone played, or everyone quit, say nothing about them and are left out.
    """
    from statsmodels.discrete.discrete_model import Logit

    spec = spec or Spec()
    variance = efficiency_regression(panel, spec).set_index("term").loc["variance", "estimate"]
    data = pack(panel, spec)
    mean, spread = predict(Beliefs(*(field[0].astype(float) for field in data.states.beliefs)))
    terms = pd.DataFrame({"mean": mean, "mean_square": mean**2, "variance": variance * spread}) / 10
    played, step = pd.Series(data.played), pd.Series(np.asarray(data.states.step))
    rows = played.groupby(step).transform("nunique") == 2
    if not rows.any():
        raise InputError("The regression needs a level on which some players quit and some played.")
    design = terms[rows].join(pd.get_dummies(step[rows], prefix="level", dtype=float))
    fitted = Logit(played[rows].astype(float), design).fit(disp=False)
    table = pd.DataFrame(
        {"estimate": fitted.params, "error": fitted.bse, "p_value": fitted.pvalues}
    )
    return table.loc[terms.columns].rename_axis("term").reset_index()
