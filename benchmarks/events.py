"""How well outside events are measured and chosen.

python -m benchmarks.events --data DIR [--parts placebo planted ...] [--logs eve ...]
"""

import argparse
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import combinations, product

import numpy as np
import pandas as pd
import statsmodels.api as sm

from benchmarks import made_up_events as made_up
from benchmarks.datasets import DATASETS, load
from benchmarks.made_up_events import Game, covered, days_of, starts, table_of, with_events
from gamedyn_jax import engagement
from gamedyn_jax.engagement.analysis.calendar_effects import calendar_effects
from gamedyn_jax.engagement.data.log import Log
from gamedyn_jax.engagement.data.outcomes import finished
from gamedyn_jax.engagement.engine.event_effects import EventEffects

SIZES = {"large": 0.5, "small": 0.25}
Rows = Iterator[dict[str, object]]


def show(title: str, table: pd.DataFrame) -> None:
    print(f"\n{title}\n{table.to_string(float_format='{:.3f}'.format)}", flush=True)


def regressions(daily: np.ndarray, inside: np.ndarray) -> dict[str, np.ndarray]:
    """90% intervals of the change, from log totals on events, weekdays and a trend.

    The trend is a line, or bends every two weeks. Errors are Newey and West's, over a week.
    """
    day = np.arange(len(daily))
    kept = (daily > 0) & (day > 0) & (day < day[-1])
    intervals = {}
    for name, knots in {"line": [0], "bends": range(0, len(day) - 7, 14)}.items():
        trend = np.maximum(day[:, None] - np.array(knots), 0)
        design = np.column_stack([inside, np.eye(7)[day % 7], trend])[kept]
        errors = {"maxlags": 7, "use_correction": True}
        fit = sm.OLS(np.log(daily[kept]), design).fit(cov_type="HAC", cov_kwds=errors, use_t=True)
        intervals[name] = -np.expm1(-fit.conf_int(0.1)[0]) * daily[inside].sum()
    return intervals


def placebo(run: argparse.Namespace) -> None:
    """Calendars that had no effect: about one three-day event every ten days."""
    rows = []
    for name in run.logs:
        log = load(name, run.data)
        first, day = days_of(log)
        values = {"activities": np.ones(len(log))} | finished(log)
        values = {k: np.nan_to_num(x) * made_up.repeated(log) for k, x in values.items()}
        for seed in range(run.repeats):
            days = starts(np.random.default_rng(seed), day.max(), min(day.max() // 10, 30))
            inside = covered(np.arange(day.max() + 1), days)
            found = calendar_effects(with_events(log, table_of(days, "none", first)))
            for own in found.itertuples():
                daily = np.bincount(day, values[own.quantity])
                intervals = {"ours": (own.low, own.high)} | regressions(daily, inside)
                for method, (low, high) in intervals.items():
                    width = (high - low) / daily[inside].sum()
                    rows.append((name, own.quantity, method, low <= 0 <= high, width))
    table = pd.DataFrame(rows, columns=["log", "quantity", "method", "holds_zero", "width"])
    means = table.pivot_table(index=["log", "quantity"], columns="method", sort=False)
    show(f"{run.repeats} made-up calendars a log; width is a share of the events' days", means)
    show("All", table.pivot_table(index="method", values="holds_zero"))


def remeasured(model: engagement.Model, log: Log) -> engagement.Model:
    """`model` with the events' effects that a fit to `log` would have, and its own weights."""
    engine = model.fitted.engine
    events = EventEffects.fit(log, engine.scaler.periods, dict(engine.scaler.outages))
    engine = engine._replace(scaler=replace(engine.scaler, events=events))
    return replace(model, fitted=replace(model.fitted, engine=engine))


def what_if(run: argparse.Namespace) -> None:
    """Cancelling the next event of a calendar that has no effect, for 200 of the players."""
    rows = []
    for name in run.logs:
        log = load(name, run.data).before(DATASETS[name].cutoffs[-1])
        (first, day), model = days_of(log), None
        recent = np.unique(log.owner[day > day.max() - 28])
        chosen = np.sort(np.random.default_rng(0).permutation(recent)[:200])
        for seed in range(run.repeats):
            days = starts(np.random.default_rng(seed), day.max(), min(day.max() // 10, 30))
            own = with_events(log, table_of(np.append(days, day.max() + 2), "none", first))
            if model is None:
                model = engagement.fit(own.select(chosen), epochs=1, progress=False)
                state = model.state(own.select(chosen))
            state = replace(state, calendar=own.calendar)
            found = remeasured(model, own).what_if(state, None, "4D", 64, seed).totals
            rows += [(name, x.quantity, x.low <= 0 <= x.high) for x in found.itertuples()]
    table = pd.DataFrame(rows, columns=["log", "quantity", "holds_zero"])
    show("what_if on made-up calendars", table.groupby(["log", "quantity"], sort=False).mean())
    print(f"All: {table.holds_zero.mean():.3f}")


def ahead(run: argparse.Namespace) -> None:
    """Cancelling the next of some planted 50% boosts, which takes a third from its days."""
    for name in run.logs:
        log, rng = load(name, run.data).before(DATASETS[name].cutoffs[-1]), np.random.default_rng(0)
        first, day = days_of(log)
        days = starts(rng, day.max(), min(day.max() // 10, 12), apart=4)
        log = made_up.boosted(log, covered(day, days), day >= 0, rng)
        log = with_events(log, table_of(np.append(days, day.max() + 1), "boost", first))
        model = engagement.fit(log, epochs=1, progress=False)
        found = model.what_if(model.state(log), None, "3D", 64).totals.set_index("quantity")
        past = model.calendar_effects(log).set_index("quantity")
        table = found[["change", "low", "high"]].div(found.baseline, axis=0)
        show(name, table.assign(past=-past.change / (past.baseline + past.during)))


def judged(case: str, found: pd.DataFrame, truths: dict[str, float], size: float) -> Rows:
    """Errors in activities, as shares of `size`."""
    for own in found[found.quantity == "activities"].itertuples():
        truth = truths[own.kind]
        error = (own.change - truth) / size
        yield {
            "case": f"{case}: {own.kind}",
            "bias": error,
            "error": abs(error),
            "within_15%": abs(error) < 0.15,
            "covers": own.low <= truth <= own.high,
            "width": (own.high - own.low) / size,
        }


def planted_in(log: Log, rng: np.random.Generator) -> Rows:
    """Boosts beside an idle kind, boosts for a third of the players, and sales that net to zero."""
    (first, day), log = days_of(log), made_up.bare(log)
    days = starts(rng, day.max(), min(day.max() // 14, 12) * 2, apart=4)
    kind = rng.permutation(np.resize(["boost", "idle"], len(days)))
    inside = covered(day, days[kind == "boost"]) & made_up.repeated(log)
    found = calendar_effects(
        with_events(made_up.boosted(log, inside, day >= 0, rng), table_of(days, kind, first))
    )
    yield from judged("everyone", found, {"boost": inside.sum() / 3, "idle": 0}, inside.sum() / 3)

    chosen = rng.random(len(log.players)) < 1 / 3
    table = table_of(days[kind == "boost"], "boost", first)
    table = table.merge(pd.DataFrame({"player": log.players[chosen]}), how="cross")
    changed = made_up.boosted(log, inside, chosen[log.owner], rng)
    truth = (inside & chosen[log.owner]).sum() / 3
    yield from judged(
        "a third", calendar_effects(with_events(changed, table)), {"boost": truth}, truth
    )

    days = starts(rng, day.max(), min(day.max() // 16, 12), apart=10)
    changed, moved = made_up.brought_forward(log, days, rng)
    found = calendar_effects(with_events(changed, table_of(days, "sale", first)))
    yield from judged("net zero", found, {"sale": 0}, moved)


def planted(run: argparse.Namespace) -> None:
    rows = []
    for name in run.logs:
        log = load(name, run.data)
        for seed in range(run.repeats // 2):
            rows += [{"log": name} | row for row in planted_in(log, np.random.default_rng(seed))]
    show("Planted in real logs", pd.DataFrame(rows).groupby(["log", "case"], sort=False).mean())


def game(run: argparse.Namespace) -> None:
    rows = []
    for noise, seed in product((0.05, 0.1), range(run.repeats)):
        rng, own = np.random.default_rng(seed), Game(noise=noise)
        rows += [
            {"noise": noise} | row for row in planted_in(own.play(own.ordinary(rng), rng), rng)
        ]
    show("Planted in the game", pd.DataFrame(rows).groupby(["noise", "case"], sort=False).mean())


def lifts(day: np.ndarray, size: np.ndarray, days: int, rest: int) -> np.ndarray:
    """(days,) true multipliers. An event after another of any kind has less effect.

    The loss lasts for `rest` days, or if that is 0 it fades.
    """
    order = np.argsort(day, kind="stable")
    gap = np.maximum(np.diff(day[order], prepend=-99) - made_up.LENGTH, 0)
    left = np.where(gap < rest, 0.4, 1) if rest else 1 - 0.8 * np.exp(-gap / 6)
    since = np.arange(days) - day[order, None]
    return 1 + (size[order] * left) @ ((since >= 0) & (since < made_up.LENGTH))


def tired_game(seed: int, fatigue: str) -> tuple[Log, pd.DataFrame, Callable[..., np.ndarray]]:
    """A past, twelve candidates, and the next six weeks' true activities by calendar."""
    rng, own = np.random.default_rng(seed), Game(days=180 + 42)
    rest = 3 + seed % 6 if fatigue == "step" else 0
    day, kind = starts(rng, 180, 20), rng.permutation(np.resize(list(SIZES), 20))
    size, ordinary = pd.Series(kind).map(SIZES).to_numpy(), own.ordinary(rng)
    past = own.play((ordinary * lifts(day, size, own.days, rest))[:, :180], rng)
    usual = ordinary.sum(0)[180:]

    def truth(table: pd.DataFrame) -> np.ndarray:
        days = np.append(day, (table.time - made_up.LAUNCH).dt.days)
        sizes = np.append(size, table.kind.map(SIZES)).astype(float)
        return usual * lifts(days, sizes, own.days, rest)[180:]

    candidates = table_of(180 + rng.choice(26, 12, replace=False), np.resize(list(SIZES), 12))
    return with_events(made_up.bare(past), table_of(day, kind)), candidates, truth


def choice(run: argparse.Namespace) -> None:
    """Three of twelve candidates, against all 220 choices."""
    rows, model = [], None
    for fatigue, seed in product(("fading", "step"), range(run.repeats // 2)):
        past, table, truth = tired_game(seed, fatigue)
        model = remeasured(model or engagement.fit(past, epochs=1, progress=False), past)
        found = model.optimize_calendar(past, made_up.calendar_of(table), 3, "activities", "28D")
        chosen = found.calendar.to_frame()
        chosen["time"] = chosen.time.dt.tz_localize(None)
        sets = [chosen, *(table.iloc[list(x)] for x in combinations(range(12), 3))]
        gain, *others = np.array([truth(x).sum() for x in sets]) - truth(table[:0]).sum()
        own, share = found.totals.iloc[0], gain / max(others)
        covers = own.low <= gain <= own.high
        rows.append(
            (fatigue, share, share >= 0.9, np.mean(others) / max(others), own.change / gain, covers)
        )
    names = ["fatigue", "share_of_best", "at_least_90%", "at_random", "said_over_true", "covers"]
    table = pd.DataFrame(rows, columns=names).groupby("fatigue")
    show("The chosen calendar", table.mean().assign(worst=table.share_of_best.min()))


def seconds(run: argparse.Namespace) -> None:
    """EVE with 30 events in three kinds: for everyone, and each for its own half of the players."""
    log, rng = load("eve", run.data), np.random.default_rng(0)
    first, day = days_of(log)
    table = table_of(starts(rng, day.max(), 30, apart=2), np.resize(list("abc"), 30), first)
    halves = table.merge(pd.DataFrame({"player": log.players}), how="cross").sample(
        frac=0.5, random_state=0
    )
    for name, own in {"everyone": table, "30 audiences": halves}.items():
        began = time.process_time()
        calendar_effects(with_events(log, own), by="event")
        print(f"calendar_effects, {name}: {time.process_time() - began:.1f} CPU seconds")


PARTS: dict[str, Callable[[argparse.Namespace], None]] = {
    "placebo": placebo,
    "what_if": what_if,
    "ahead": ahead,
    "planted": planted,
    "game": game,
    "choice": choice,
    "time": seconds,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--logs", nargs="+", choices=DATASETS, default=list(DATASETS))
    parser.add_argument("--repeats", type=int, default=40)
    run = parser.parse_args()
    warnings.simplefilter("ignore")
    for part in run.parts:
        PARTS[part](run)


if __name__ == "__main__":
    main()
