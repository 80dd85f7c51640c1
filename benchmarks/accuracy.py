"""Forecast accuracy and calibration on real logs, with the peers in the same run.

    python -m benchmarks.accuracy --data DIR [--parts fortnight long] [--logs eve cdnow]

The default parts take about half an hour on one core. `--parts additions` shows what each default
adds, and `--parts samples` how small logs fare.
"""

import argparse
import json
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from benchmarks import properties
from benchmarks.datasets import DATASETS, LONG_WINDOWS, YOUNG_WINDOWS, load, load_taxi, per_event
from benchmarks.peers import DAY, boosted_trees, pareto_nbd
from gamedyn_jax import engagement
from gamedyn_jax.engagement.baselines.customer_base import last_window
from gamedyn_jax.engagement.data.log import Log
from gamedyn_jax.engagement.data.outcomes import Window, actuals, score_forecasts, score_windows

GAMES = ("eve", "outriders", "crew")
SELECTED = {("outriders", "2021-06-07"), ("outriders", "2021-07-05")}
"""Outriders' players seem to be chosen for playing in July, which no calibration can foresee."""
WITHOUT = {
    "levels": 0,
    "dead_time": False,
    "rhythm": False,
    "knots": 0,
    "summaries": False,
    "chained_marks": False,
    "player_effects": "free",
}


def show(title: str, table: pd.DataFrame) -> None:
    print(f"\n{title}\n{table.to_string(index=False, float_format='{:.3f}'.format)}", flush=True)


class Study:
    """The command's settings, with each log read and each window fitted once."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.log = cache(lambda name: load(name, options.data))
        self.fitted = cache(lambda name, cutoff: self.fit(self.log(name).before(cutoff)))

    def fit(self, past: Log, spec: engagement.Spec | None = None) -> engagement.Model:
        own = self.options
        return engagement.fit(
            past, spec or own.spec, seed=own.seed, epochs=own.epochs, progress=False
        )

    def forecast(self, name: str, cutoff: str, horizon: str) -> engagement.Forecast:
        past = self.log(name).before(cutoff)
        return self.fitted(name, cutoff).forecast(past, horizon, self.options.paths, progress=False)

    def chosen(self, windows: Any) -> list[Any]:
        return [window for window in windows if window[0] in self.options.logs]


def deciles(p_return: np.ndarray, returned: np.ndarray) -> dict[str, float]:
    """How many deciles of `p_return` are within 0.05, or three standard errors, of the truth."""
    frame = pd.DataFrame({"predicted": p_return, "observed": returned})
    groups = frame.groupby(pd.qcut(frame.predicted.rank(method="first"), 10, labels=False))
    table = groups.mean()
    miss, error = (
        table.predicted - table.observed,
        np.sqrt(table.predicted * (1 - table.predicted) / groups.size()),
    )
    return {
        "deciles_within": (miss.abs() <= np.maximum(0.05, 3 * error)).sum(),
        "worst_decile": miss.abs().max(),
    }


def fortnight(study: Study) -> None:
    """Each player's next 14 days, and whether they return in them."""
    errors, returns = [], []
    for name in (name for name in GAMES if name in study.options.logs):
        log, windows, chances = study.log(name), [], []
        for cutoff in DATASETS[name].cutoffs:
            past, actual = log.before(cutoff), actuals(log, cutoff)
            methods = {
                "forecast": study.forecast(name, cutoff, "14D").players,
                "score": study.fitted(name, cutoff).score(past),
                "LightGBM": boosted_trees(past, 14 * DAY),
                "last window": last_window(past, 14 * DAY),
            }
            windows.append(Window(actual, methods))
            if (name, cutoff) not in SELECTED:
                chances.append(
                    [actual.activities > 0, methods["score"].p_return, methods["LightGBM"].p_return]
                )
        totals = pd.concat(score_forecasts(*window) for window in windows)
        totals = totals.total_error.abs().groupby([totals.quantity, totals.method]).mean()
        pooled = score_windows(windows).drop(columns=["total_error", "mae"])
        errors.append(pooled.join(totals, on=["quantity", "method"]).assign(log=name))
        for method, place in {"score": 1, "LightGBM": 2}.items():
            ranking = np.mean([roc_auc_score(own[0], own[place]) for own in chances])
            pooled = np.concatenate(chances, axis=1)
            returns.append(
                {"log": name, "method": method, "auc": ranking} | deciles(pooled[place], pooled[0])
            )
    show("14 days. The ratio is the forecast's RMSE over the method's", pd.concat(errors))
    show("The chance of a return within 14 days", pd.DataFrame(returns))


def long(study: Study) -> None:
    """Activities and spend per player over 28 to 273 days."""
    tables = []
    for name, cutoff, horizon in study.chosen(LONG_WINDOWS):
        log = study.log(name)
        methods = {
            "forecast": study.forecast(name, cutoff, horizon).players,
            "score": study.fitted(name, cutoff).score(log.before(cutoff), horizon),
            "Pareto/NBD": pareto_nbd(log.before(cutoff), log.clock.span(horizon)),
        }
        table = score_forecasts(actuals(log, cutoff, horizon), methods)
        tables.append(
            table[["quantity", "method", "rmse", "total_error", "ratio"]].assign(
                log=name, cutoff=cutoff
            )
        )
    table = pd.concat(tables).query("quantity != 'cds'")
    show("Long horizons. The ratio is the forecast's RMSE over the method's", table)
    kind = np.where(table.quantity == "activities", "activities", "spend")
    means = table.total_error.abs().groupby([kind, table.method]).mean()
    show("Mean error of the total", means.rename_axis(["quantity", "method"]).reset_index())


def young(study: Study) -> None:
    """The next 28 days of the players who were first seen in the last week."""
    rows = []
    for name, cutoff, horizon in study.chosen(YOUNG_WINDOWS):
        log = study.log(name)
        past, actual = log.before(cutoff), actuals(log, cutoff, horizon).activities
        new = past.start[past.offsets[:-1]] >= past.end - 7 * DAY
        total = (
            study.fitted(name, cutoff)
            .forecast(past.select(new), horizon, progress=False)
            .totals.iloc[0]
        )
        found = total[["mean", "low", "high"]].to_dict() | {"actual": actual[new].sum()}
        rows.append(
            {"log": name, "cutoff": cutoff, **found, "error": total["mean"] / found["actual"] - 1}
        )
    show("Young players' activities", pd.DataFrame(rows))


def weekly(study: Study) -> None:
    """90% intervals on 14-day totals, from every week that has 24 days before it."""
    rows = []
    for name in (name for name in GAMES if name in study.options.logs):
        log = study.log(name)
        days = np.arange(log.start.min() // DAY + 24, log.end / DAY - 14)
        for cutoff in (str(time.date()) for time in log.clock.show(DAY * days[::7])):
            totals = study.forecast(name, cutoff, "14D").totals.set_index("quantity")
            actual = actuals(log, cutoff)[totals.index].sum()
            found = {
                "held": actual.between(totals.low, totals.high),
                "width": (totals.high - totals.low) / totals["mean"],
                "error": (totals["mean"] / actual - 1).abs(),
            }
            rows.append(
                pd.DataFrame(found).reset_index(names="quantity").assign(log=name, windows=1)
            )
    table, how = (
        pd.concat(rows),
        {"windows": "sum", "held": "mean", "width": "mean", "error": "mean"},
    )
    for keys in (["log", "quantity"], ["quantity"]):
        show("90% intervals on totals", table.groupby(keys, sort=False).agg(how).reset_index())


def samples(study: Study) -> None:
    """Small logs: a random share of the players, from a random cut-off at least four weeks in."""
    rng, rows = np.random.default_rng(0), []
    for name in (name for name in GAMES if name in study.options.logs):
        log = study.log(name)
        days = np.arange(log.start.min() // DAY + 28, log.end // DAY - 14)
        for _ in range(6):
            part = log.select(rng.random(len(log.players)) < rng.uniform(0.1, 0.5))
            past = part.before(cutoff := log.clock.show(DAY * rng.choice(days, 1))[0])
            methods = {
                "model": study.fit(past).score(past),
                "LightGBM": boosted_trees(past, 14 * DAY),
            }
            ratio = score_forecasts(actuals(part, cutoff), methods).ratio.iloc[1]
            rows.append({"log": name, "activities": len(past), "ratio": ratio})
    table = pd.DataFrame(rows).groupby("log").agg(["min", "median", "max"])
    show("Small logs: the RMSE of activities over LightGBM's", table.reset_index())


def additions(study: Study) -> None:
    """One window, with each default switched off in turn, and then with the paper's model."""
    default, rows = study.options.spec, []
    specs = {f"{key}={value}": replace(default, **{key: value}) for key, value in WITHOUT.items()}
    for name in (name for name in GAMES if name in study.options.logs):
        log, cutoff = study.log(name), DATASETS[name].cutoffs[1]
        past, actual = log.before(cutoff), actuals(log, cutoff)
        for label, spec in {"default": default, **specs, "paper": engagement.Spec.paper()}.items():
            model = study.fit(past, spec)
            score = score_forecasts(actual, {label: model.score(past)}).iloc[0]
            likelihood = per_event(model.log_likelihood(log.cut(past.end + 14 * DAY), since=cutoff))
            rows.append((name, label, likelihood, score.rmse, score.total_error))
    names = ["log", "spec", "log_likelihood", "rmse", "total_error"]
    show("Held-out likelihood, and activities over 14 days", pd.DataFrame(rows, columns=names))


def taxi(study: Study) -> None:
    """Log-likelihood per event (time and kind, events 2 to N)."""
    logs, rows = load_taxi(study.options.data), []
    for hidden in (32, 64):
        model = study.fit(logs["train"], replace(study.options.spec, hidden=hidden))
        found = {part: per_event(model.log_likelihood(logs[part])) for part in ("dev", "test")}
        rows.append({"hidden": hidden} | found)
    show("Taxi", pd.DataFrame(rows))


def one_process(study: Study) -> None:
    """Whether the methods agree, and pass an effect on whole."""
    for name in (name for name in GAMES[:2] if name in study.options.logs):
        cutoff = DATASETS[name].cutoffs[1]
        past, model = study.log(name).before(cutoff), study.fitted(name, cutoff)
        show(f"{name}: activities over 14 days", properties.agreement(model, past))
        show(f"{name}: a planted -20%", properties.planted(study.log(name), cutoff, model))


def cases(study: Study) -> None:
    show("Made-up logs whose futures are known", properties.known_futures())


def main() -> None:
    default = (one_process, fortnight, long, young, weekly, taxi, cases)
    parts = {part.__name__: part for part in (*default, samples, additions)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", required=True, help="the folder that holds the real logs")
    parser.add_argument("--logs", nargs="+", choices=DATASETS, default=list(DATASETS))
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts)[: len(default)])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--paths", type=int, default=200)
    parser.add_argument("--epochs", type=int, help="default: stop by validation")
    parser.add_argument(
        "--spec",
        type=lambda text: engagement.Spec(**json.loads(text)),
        default="{}",
        help="changes to Spec(), as JSON",
    )
    study = Study(parser.parse_args())
    for part in study.options.parts:
        parts[part](study)


if __name__ == "__main__":
    main()
