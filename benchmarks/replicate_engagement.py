"""Counterparts of the engagement paper's Tables EC.2 to EC.6, and the checks around them.

    python -m benchmarks.replicate_engagement [--data DIR] [--parts simulation effects ...]

Everything runs on `example_log()`; with `--data`, also the evaluation on Outriders and a placebo
calendar on EVE. The paper's data is private, so its figures are not expected to recur.
"""

import argparse
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

from benchmarks.datasets import load
from gamedyn_jax import engagement
from gamedyn_jax.engagement import Log, Model, Spec
from gamedyn_jax.engagement.baselines import metrics
from gamedyn_jax.engagement.process import quadrature

NO_ATTENTION = {"attention": "none", "fading": True}
SPECS = {
    "default": Spec(),
    "paper": Spec.paper(),
    "shared attention": Spec.paper(attention="shared"),
    "GRU": Spec.paper(**NO_ATTENTION),
    "RNN": Spec.paper(cell="rnn", **NO_ATTENTION),
    "default, shared attention": Spec(attention="shared"),
    "default, no attention": Spec(attention="none"),
    "default, RNN, no attention": Spec(attention="none", cell="rnn"),
}


def show(title: str, frame: pd.DataFrame) -> None:
    print(f"\n## {title}\n{frame.to_string(float_format='{:.4g}'.format)}", flush=True)


@cache
def example(players: int) -> tuple[Log, Model]:
    log = engagement.example_log(players)
    return log, engagement.fit(log)


def scores(model: Model, split: metrics.Split) -> pd.DataFrame:
    return model.evaluate(*split.test).set_index(["target", "metric"])


def simulation(options: argparse.Namespace) -> None:
    log, model = example(options.players)
    show("Table EC.2", model.simulation_check(log, paths=5))


def splits(options: argparse.Namespace) -> None:
    log, columns = engagement.example_log(options.players), {}
    for by, share in [("player", 0.6), ("time", 0.6), ("time", 0.7), ("time", 0.8)]:
        split = engagement.split_log(log, by, share)
        table = scores(engagement.fit(split.train), split)
        columns |= {(f"{by} {share:.0%}", name): table[name] for name in table}
    show("Tables EC.3 and EC.4: by player, and by time", pd.DataFrame(columns))


def compare(title: str, log: Log, names: list[str]) -> None:
    split = engagement.split_log(log, "time", 0.6)
    models = {name: engagement.fit(split.train, SPECS[name]) for name in names}
    models |= {
        "Hawkes": engagement.fit_hawkes(split.train),
        "Poisson": engagement.fit_poisson(split.train),
    }
    tables = {name: scores(model, split) for name, model in models.items()}
    columns = {name: table["model"] for name, table in tables.items()}
    frame = pd.DataFrame(columns | {"constant": tables["Poisson"]["constant"]}).T
    print(f"\n## Held-out evaluation on {title}\n{frame.round(3).to_string()}", flush=True)


def baselines(options: argparse.Namespace) -> None:
    compare("the example log", engagement.example_log(options.players), options.specs)


def outriders(options: argparse.Namespace) -> None:
    compare("Outriders", load("outriders", options.data), options.specs)


def integral(options: argparse.Namespace) -> None:
    """Appendix D's estimator beside the default rule, also with as many evaluations as that has."""
    log, model = example(options.players)
    log = log.select(np.arange(min(len(log.players), 200)))
    nodes = int(np.count_nonzero(model.pack(log).nodes.weight)) // len(log.players)
    exact = model.log_likelihood(log)["time"]
    size = model.residuals(log).times.groupby("player")["residual"].sum().to_numpy()

    def errors(draws: int, seeds: int) -> np.ndarray:
        runs = (
            model.log_likelihood(log, integral="monte-carlo", draws=draws, seed=s)
            for s in range(seeds)
        )
        return np.array([(exact - run["time"]) / size for run in runs])

    rows = {}
    for draws in (100, nodes):
        error = errors(draws, 20)
        rows[f"Monte Carlo, {draws} draws"] = (
            error.mean(),
            error.std() / np.sqrt(error.size),
            error.std(),
        )
    with mock.patch.object(quadrature, "_ORDER", 24):
        error = ((model.log_likelihood(log)["time"] - exact) / size).to_numpy()
    rows[f"panels, {nodes} nodes"] = error.mean(), np.nan, np.sqrt(np.mean(error**2))
    frame = pd.DataFrame(rows, ["bias", "its standard error", "rms"]).T
    show("Relative error of a player's integral", frame)


def recovery(options: argparse.Namespace) -> None:
    """Appendix F: simulate from a fitted model, refit, and compare the two."""
    log, truth = example(options.players)
    until, rows = log.clock.show(log.end), []
    for run in range(options.runs):
        frame = truth.simulate(log, start="first_activity", seed=run)
        again = engagement.read_log(
            frame,
            player="player",
            time="time",
            end="end",
            counts=["purchases"],
            calendar=log.calendar,
            observed_until=until,
        )
        refit = engagement.fit(again, seed=run)
        true, fitted = (
            np.concatenate(
                [model.attention(again, p).intensity["intensity"] for p in again.players[:16]]
            )
            for model in (truth, refit)
        )
        rows.append(
            {
                "p, true": truth.residuals(again).p_value,
                "p, refitted": refit.residuals(again).p_value,
                "intensity correlation": np.corrcoef(true, fitted)[0, 1],
                "intensity error": np.abs(fitted - true).sum() / true.sum(),
            }
        )
    show("Recovery: KS tests, and the intensities of 16 players", pd.DataFrame(rows))


def coupling(options: argparse.Namespace) -> None:
    log, model = example(options.players)
    runs = {
        shared: model.event_effects(log, paths=100, share=0.003, shared_numbers=shared)
        for shared in (True, False)
    }
    variance = {
        k: (v.filter(like="_error") ** 2).groupby(v["kind"]).mean() for k, v in runs.items()
    }
    ratio = variance[False] / variance[True]
    ratio.loc["all"] = (runs[False].filter(like="_error") ** 2).sum() / (
        runs[True].filter(like="_error") ** 2
    ).sum()
    show("Paths that independent arms need for each path with shared numbers", ratio)


def effects(options: argparse.Namespace) -> None:
    log, model = example(options.players)
    began = time.perf_counter(), time.process_time()
    table = model.event_effects(log, share=options.share)
    wall, cpu = time.perf_counter() - began[0], time.process_time() - began[1]
    print(f"\nEffects of {len(table):,} events: {wall:.0f} s, {cpu:.0f} CPU s")
    plain = engagement.regress_effects(table, log)
    show("Table EC.5: effects of event marks", plain.coefficients)
    show("Tests that two coefficients are equal", plain.equality)
    by_segment = engagement.regress_effects(table, log, model.segments(log))
    show("Table EC.6: effects of event marks by segment", by_segment.coefficients)


def planted(options: argparse.Namespace) -> None:
    log, model = example(options.players)
    truth = engagement.example_match_effect(options.players).set_index("quantity")["change"]
    totals = model.what_if(log, None, paths=40).totals
    totals["true change"] = truth[totals["quantity"]].to_numpy()
    show(
        "Cancelling the next 14 days' matches",
        totals.assign(miss=totals["change"] / totals["true change"] - 1),
    )


def placebo(options: argparse.Namespace) -> None:
    matches = engagement.read_calendar(
        options.data / "football-2021.csv", time="date", marks=["home_score", "away_score"]
    )
    past = load("eve", options.data, calendar=matches).before("2021-07-05")
    runs = {
        seed: engagement.fit(past, seed=seed).what_if(past, None, paths=20).totals
        for seed in range(3)
    }
    totals = pd.concat(runs, names=["seed", None]).droplevel(1)
    show(
        "EVE without football from 2021-07-05",
        totals.assign(share=totals["change"] / totals["baseline"]),
    )


EXAMPLE = (simulation, planted, coupling, integral, effects, splits, baselines, recovery)
PARTS: dict[str, Callable[[argparse.Namespace], None]] = {
    part.__name__: part for part in (*EXAMPLE, outriders, placebo)
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--data", type=Path, help="the folder of real logs")
    parser.add_argument("--parts", nargs="+", choices=PARTS)
    parser.add_argument("--specs", nargs="+", choices=SPECS, default=list(SPECS))
    parser.add_argument("--players", type=int, default=2020)
    parser.add_argument("--runs", type=int, default=50, help="simulations to refit")
    parser.add_argument("--share", type=float, default=1.0, help="of events to take the effect of")
    options = parser.parse_args()
    available = list(PARTS) if options.data else [part.__name__ for part in EXAMPLE]
    if set(options.parts or ()) - set(available):
        parser.error("outriders and placebo need --data")
    for name in options.parts or available:
        PARTS[name](options)


if __name__ == "__main__":
    main()
