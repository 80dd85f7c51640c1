"""Time and memory of one training pass and a forecast, on logs of growing size.

    python -m benchmarks.engagement_growth PLAYERS EVENTS_PER_PLAYER [OUTSIDE_EVENTS]

Run it once per size: the peak memory is the process's. A few such players go first, to compile.
"""

import argparse
import resource
import time

import numpy as np
import pandas as pd

from gamedyn_jax import engagement


def steady_log(players: int, events: int, outside: int) -> engagement.Log:
    """Sessions at random times, about three days apart unless they would span over five years."""
    generator = np.random.default_rng(0)
    gap = min(72 * 3600, 5 * 365 * 86400 // events)
    seconds = (generator.exponential(gap, (players, events)) + 2).cumsum(1).astype(np.int64).ravel()
    lengths = generator.exponential(gap / 72, len(seconds)).astype(np.int64)
    begin, last = 1_600_000_000, gap * events
    matches = pd.DataFrame({"time": begin + generator.integers(last, size=outside)})
    table = pd.DataFrame(
        {
            "player": np.repeat(np.arange(players), events),
            "time": begin + seconds,
            "end": begin + seconds + lengths,
        }
    )
    calendar = engagement.read_calendar(matches, unit="s") if outside else None
    return engagement.read_log(
        table, end="end", unit="s", calendar=calendar, observed_until=begin + last
    )


def sessions_log(players: int) -> engagement.Log:
    """Ten weeks of a game whose players come all the while, at their own pace, and leave."""
    generator = np.random.default_rng(0)
    born = generator.uniform(-30, 56, players).clip(0)
    days = np.minimum(3 * generator.pareto(0.5, players), 70 - born)
    player = np.repeat(
        np.arange(players), 1 + generator.poisson(generator.gamma(1, 0.8, players) * days)
    )
    seconds = 1_600_041_600 + 86400 * (born[player] + days[player] * generator.random(len(player)))
    lengths = generator.lognormal(6.5 + generator.normal(0, 0.5, players)[player], 0.8)
    table = pd.DataFrame({"player": player, "time": seconds, "end": seconds + lengths}).astype(int)
    return engagement.read_log(
        table, end="end", unit="s", observed_until=1_600_041_600 + 70 * 86400
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("players", type=int)
    parser.add_argument("events", type=int)
    parser.add_argument("outside", type=int, nargs="?", default=0)
    parser.add_argument("--paths", type=int, default=20)
    parser.add_argument("--days", type=int, nargs="+", default=[7])
    options, began = parser.parse_args(), time.process_time()

    def done(step: str) -> None:
        nonlocal began
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(f"{step}: {time.process_time() - began:.1f} CPU s, peak {peak:.2f} GB", flush=True)
        began = time.process_time()

    few = steady_log(min(options.players, 50), options.events, options.outside)
    model = engagement.fit(few, epochs=1)
    for days in options.days:
        model.score(few, f"{days}D")
        model.forecast(few, f"{days}D", paths=options.paths)
    done("compile")
    log = steady_log(options.players, options.events, options.outside)
    done(f"read {len(log):,} activities")
    model = engagement.fit(log, epochs=1)
    done("fit, one pass")
    state = model.state(log)
    done("state")
    for days in options.days:
        model.score(state, f"{days}D")
        done(f"score {days} days")
        forecast = model.forecast(state, f"{days}D", paths=options.paths)
        done(f"forecast {days} days, {forecast.simulated_events:,} simulated activities")


if __name__ == "__main__":
    main()
