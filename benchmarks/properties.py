"""What must hold of one process on any log. `benchmarks.accuracy` runs these."""

import time

import jax
import numpy as np
import pandas as pd
from numpyro.infer import MCMC

from benchmarks import made_up_logs
from gamedyn_jax import engagement
from gamedyn_jax.engagement import Log, Model


def agreement(model: Model, past: Log) -> pd.DataFrame:
    """Each method's total, and its rise when all timing effects are raised by ln 1.3."""

    def totals(own: Model) -> pd.Series:
        state = own.state(past)
        found = {
            f"forecast, {paths} paths": own.forecast(state, paths=paths, progress=False).totals[
                "mean"
            ][0]
            for paths in (19, 20, 200)
        }
        found["simulate, 20 paths"] = len(own.simulate(state, paths=20, seed=1)) / 20
        return pd.Series(found | {"score": own.score(state)["activities"].sum()})

    effects = model.parameters.effects | {"time": model.parameters.effects["time"] + np.log(1.3)}
    raised = model.with_parameters(model.parameters._replace(effects=effects))
    table = pd.DataFrame({"total": totals(model), "raised": totals(raised)})
    return table.assign(rise=table.raised / table.total - 1).reset_index(names="method")


def planted(log: Log, since: str, model: Model) -> pd.DataFrame:
    """`EffectsModel`'s reading of a fifth of one arm's activities being lost for 14 days."""
    rng, begin = np.random.default_rng(0), log.clock.time(since)
    log = log.select(log.start[log.offsets[:-1]] < begin).cut(begin + 14 * 24)
    treated = rng.random(len(log.players)) < 0.5
    kept = (log.start < begin) | ~treated[log.owner] | (rng.random(len(log)) < 0.8)
    rows = []
    for name, own in {"nothing": log, "-20%": log._keep(kept)}.items():
        effects = engagement.EffectsModel(
            model, own, ["time"], {"treated": 1 * treated}, since=since
        )
        sampler = MCMC(effects.kernel(), num_warmup=150, num_samples=200, progress_bar=False)
        sampler.run(jax.random.key(0))
        change = np.expm1(np.quantile(sampler.get_samples()["effect_slope"], [0.5, 0.05, 0.95]))
        rows.append((name, *change))
    return pd.DataFrame(rows, columns=["planted", "effect", "low", "high"])


def known_futures() -> pd.DataFrame:
    """Totals against the truth, with the CPU seconds of a fit and a forecast once compiled."""
    rows = []
    for name in ("steady", "steady", "timer_bot", "outage", "young_game", "subscriptions"):
        past, future, days = getattr(made_up_logs, name)()
        log, began = engagement.read_log(past), time.process_time()
        total = engagement.fit(log, progress=False).forecast(log, f"{days}D", progress=False).totals
        rows.append((name, total["mean"][0], len(future), time.process_time() - began))
    past, future, days = made_up_logs.growing_game()
    log, payers = engagement.read_log(past, amounts=["spend"]), past.query("spend > 0")["player"]
    drawn = engagement.fit(log, progress=False).simulate(log, f"{days}D", paths=40)
    first = [own[(own["spend"] > 0) & ~own["player"].isin(payers)] for own in (drawn, future)]
    found = len(first[0].drop_duplicates(["player", "path"])) / 40, first[1]["player"].nunique()
    table = pd.DataFrame(
        [*rows[1:], ("first purchases", *found, np.nan)],
        columns=["case", "model", "truth", "seconds"],
    )
    return table.assign(ratio=table["model"] / table["truth"])
