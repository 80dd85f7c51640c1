"""Forecast accuracy and calibration on real logs, with the peers in the same run.

    python -m benchmarks.accuracy --data DIR [--logs eve cdnow] [--seeds 3]

`--parts additions` shows what each default adds, `--parts samples` how small logs fare, and
`--parts weekly` the results from every week, not only from the chosen cut-offs.
"""

import argparse
import json
import time
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd

from benchmarks.datasets import DATASETS, Dataset, load, load_taxi, per_event
from benchmarks.peers import DAY, peer_forecasts
from gamedyn_jax import engagement
from gamedyn_jax.engagement.data.log import Log
from gamedyn_jax.engagement.data.outcomes import Window, actuals, score_forecasts, score_windows

HELD_OUT_SHARE = 0.2
WITHOUT = {
    "dead_time": False,
    "rhythm": False,
    "knots": 0,
    "fading": False,
    "link": "softplus",
    "summaries": False,
    "chained_marks": False,
    "player_effects": "free",
    "recency": 0,
    "anchored": False,
}


def show(title: str, table: pd.DataFrame) -> None:
    print(f"\n{title}\n{table.to_string(index=False, float_format='{:.3f}'.format)}", flush=True)


def forecast(
    train: Log, past: Log, spec: engagement.Spec, horizon: str, seed: int, run: argparse.Namespace
) -> engagement.Forecast:
    model = engagement.fit(train, spec, seed=seed, epochs=run.epochs)
    return model.forecast(past, horizon=horizon, paths=run.paths, seed=seed)


def probability_transforms(shares: np.ndarray, actual: np.ndarray, seed: int) -> np.ndarray:
    """Randomised, so that they are uniform when `shares` (players, counts) is the true law."""
    cell = np.arange(len(actual)), np.minimum(actual, shares.shape[1] - 1).astype(int)
    draw = np.random.default_rng(seed).random(len(actual))
    return shares.cumsum(axis=1)[cell] - draw * shares[cell]


def return_deciles(p_return: np.ndarray, returned: np.ndarray, seeds: int = 1) -> pd.DataFrame:
    """Predicted against observed returns. Rows repeated for `seeds` seeds are counted once."""
    frame = pd.DataFrame({"predicted": p_return, "observed": returned})
    groups = frame.groupby(pd.qcut(frame.predicted.rank(method="first"), 10, labels=False))
    table = groups.mean().assign(players=groups.size() // seeds)
    error = np.sqrt(table.predicted * (1 - table.predicted) / table.players)
    table["within"] = (table.predicted - table.observed).abs() <= np.maximum(0.05, 3 * error)
    return table


def total_intervals(result: engagement.Forecast, actual: pd.DataFrame) -> pd.DataFrame:
    """For each quantity, whether its total fell in the 90% interval, and that interval's width."""
    totals = result.totals.set_index("quantity").reindex(actual.columns.drop("player"))
    covered = actual[totals.index].sum().between(totals.low, totals.high)
    return pd.DataFrame({"covered": covered, "width": (totals.high - totals.low) / totals["mean"]})


def forecasts(name: str, log: Log, dataset: Dataset, run: argparse.Namespace) -> None:
    """Every window and seed, then the pooled errors, totals and calibration."""
    windows, scores, checks, covered = [], [], [], []
    for cutoff in dataset.cutoffs:
        past = log.before(cutoff)
        actual, peers = peer_forecasts(log, cutoff, dataset.horizon)
        counts = actual.activities.to_numpy()
        lapsed = peers["last window"].activities.to_numpy() == 0
        for seed in range(run.seeds):
            started = time.perf_counter()
            result = forecast(past, past, run.spec, dataset.horizon, seed, run)
            seconds = time.perf_counter() - started
            windows.append(Window(actual, {"model": result.players, **peers}))
            scores.append(score_forecasts(*windows[-1]))
            transforms = probability_transforms(np.asarray(result.activity_counts), counts, seed)
            deciles = return_deciles(result.players.p_return.to_numpy(), counts > 0)
            checks.append(
                {
                    "cutoff": cutoff,
                    "seed": seed,
                    "central_90": np.mean(np.abs(transforms - 0.5) <= 0.45),
                    "deciles_within": deciles.within.sum(),
                    "worst_decile": (deciles.predicted - deciles.observed).abs().max(),
                    "lapsed": lapsed.sum(),
                    "of_whom_returned": (counts[lapsed] > 0).sum(),
                }
            )
            covered.append(total_intervals(result, actual))
            show(f"{name} from {cutoff}, seed {seed} ({seconds:.0f} s)", scores[-1])

    pooled = score_windows(windows).drop(columns="total_error")
    by_window = pd.concat(scores)
    totals = by_window.total_error.abs().groupby([by_window.quantity, by_window.method]).mean()
    pooled = pooled.join(totals.rename("mean_abs_total_error"), on=["quantity", "method"])
    show(f"{name}, pooled. The ratio is the model's RMSE over the method's (90% interval)", pooled)
    show(f"{name}, calibration by window", pd.DataFrame(checks))
    p_return = np.concatenate([window.forecasts["model"].p_return for window in windows])
    returned = np.concatenate([window.actual.activities > 0 for window in windows])
    show(f"{name}, p_return by decile, pooled", return_deciles(p_return, returned, run.seeds))
    coverage = pd.concat(covered).groupby(level=0, sort=False).mean()
    show(f"{name}, 90% intervals on totals", coverage.reset_index(names="quantity"))


def weekly(name: str, log: Log, dataset: Dataset, run: argparse.Namespace) -> None:
    """The same study from every week that has 24 days before it and a horizon after it."""
    days = np.arange(log.start.min() // DAY + 24, (log.end - log.clock.span(dataset.horizon)) / DAY)
    cutoffs = tuple(str(time.date()) for time in log.clock.show(DAY * days[::7]))
    forecasts(name, log, replace(dataset, cutoffs=cutoffs), run)


def new_players(name: str, log: Log, dataset: Dataset, run: argparse.Namespace) -> None:
    """Players left out of training: effects from their own history against the median rule."""
    specs = {"own history": run.spec, "median rule": replace(run.spec, player_effects="free")}
    windows = []
    for cutoff, seed in product(dataset.cutoffs, range(run.seeds)):
        past, actual = log.before(cutoff), actuals(log, cutoff, dataset.horizon)
        new = np.random.default_rng(seed).random(len(past.players)) < HELD_OUT_SHARE
        train, unseen = past.select(~new), past.select(new)
        results = {
            method: forecast(train, unseen, spec, dataset.horizon, seed, run).players
            for method, spec in specs.items()
        }
        windows.append(Window(actual[new], results))
    show(f"{name}, players held out of training", score_windows(windows))


def samples(name: str, log: Log, dataset: Dataset, run: argparse.Namespace) -> None:
    """Small logs: a random share of the players, from a random cut-off at least three weeks in."""
    rng, span, rows = np.random.default_rng(0), log.clock.span(dataset.horizon), []
    days = np.arange(log.start.min() // DAY + 22, (log.end - span) // DAY)
    for seed in range(4 * run.seeds):
        part = log.select(rng.random(len(log.players)) < (share := rng.uniform(0.1, 0.5)))
        cutoff = log.clock.show(DAY * rng.choice(days, 1))[0]
        past = part.before(cutoff)
        actual, peers = peer_forecasts(part, cutoff, dataset.horizon)
        players = forecast(past, past, run.spec, dataset.horizon, seed, run).players
        score = score_forecasts(actual, {"model": players, **peers}).query(
            "quantity == 'activities'"
        )
        ratios = score.set_index("method").ratio.drop("model")
        rows.append({"share": share, "cutoff": cutoff.date(), "activities": len(past), **ratios})
    table = pd.DataFrame(rows)
    show(f"{name}, the RMSE of activities over each peer's", table)
    show("Over the samples", table.iloc[:, 3:].agg(["min", "median", "max"]).reset_index())


def additions(name: str, log: Log, dataset: Dataset, run: argparse.Namespace) -> None:
    """One window, with each default switched off in turn, and then with the paper's model."""
    cutoff = dataset.cutoffs[len(dataset.cutoffs) // 3]
    past, actual = log.before(cutoff), actuals(log, cutoff, dataset.horizon)
    window = log.cut(past.end + log.clock.span(dataset.horizon))
    specs = {f"{key}={value}": replace(run.spec, **{key: value}) for key, value in WITHOUT.items()}
    rows = []
    for label, spec in {"default": run.spec, **specs, "paper": engagement.Spec.paper()}.items():
        for seed in range(run.seeds):
            model = engagement.fit(past, spec, seed=seed, epochs=run.epochs)
            players = model.forecast(past, dataset.horizon, run.paths, seed).players
            score = score_forecasts(actual, {label: players}).iloc[0]
            likelihood = per_event(model.log_likelihood(window, since=cutoff))
            rows.append((label, likelihood, score.rmse, score.total_error))
    table = pd.DataFrame(rows, columns=["spec", "log_likelihood", "rmse", "total_error"])
    show(
        f"{name} from {cutoff}, activities", table.groupby("spec", sort=False).mean().reset_index()
    )


def taxi(run: argparse.Namespace) -> None:
    """Log-likelihood per event (time and kind, events 2 to N), settings chosen on the dev split."""
    logs, rows = load_taxi(run.data), []
    for changes in run.taxi_specs:
        for seed in range(run.seeds):
            spec = replace(run.spec, **changes)
            model = engagement.fit(logs["train"], spec, seed=seed, epochs=run.epochs)
            dev, test = (per_event(model.log_likelihood(logs[part])) for part in ("dev", "test"))
            rows.append({"settings": json.dumps(changes), "dev": dev, "test": test})
            print(f"taxi {rows[-1]['settings']}, seed {seed}: dev {dev:.4f}", flush=True)
    runs = pd.DataFrame(rows)
    chosen = runs[runs.settings == runs.groupby("settings").dev.mean().idxmax()]
    show(f"taxi, chosen on dev: mean test log-likelihood {chosen.test.mean():.4f}", chosen)


def main() -> None:
    parts = {
        "forecasts": forecasts,
        "weekly": weekly,
        "new-players": new_players,
        "samples": samples,
        "additions": additions,
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", required=True, help="the folder that holds the real logs")
    names = [*DATASETS, "taxi"]
    parser.add_argument("--logs", nargs="+", choices=names, default=names)
    parser.add_argument("--parts", nargs="+", choices=parts, default=["forecasts", "new-players"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--paths", type=int, default=200)
    parser.add_argument("--epochs", type=int, help="default: stop by validation")
    parser.add_argument(
        "--spec",
        type=lambda text: engagement.Spec(**json.loads(text)),
        default="{}",
        help="changes to Spec(), as JSON",
    )
    parser.add_argument(
        "--taxi-specs",
        nargs="+",
        type=json.loads,
        default=[{}, {"hidden": 64}],
        help="further changes, as JSON, among which Taxi's dev split chooses",
    )
    run = parser.parse_args()
    for name in run.logs:
        if name == "taxi":
            taxi(run)
            continue
        log = load(name, run.data)
        for part in run.parts:
            parts[part](name, log, DATASETS[name], run)


if __name__ == "__main__":
    main()
