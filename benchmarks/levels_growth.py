"""How time and memory grow with players and levels.

python benchmarks/levels_growth.py gradient
python benchmarks/levels_growth.py jobs
python benchmarks/levels_growth.py fit --players 200000 --levels 500
"""

import argparse
import resource
import time
from itertools import product

import jax
import numpy as np

from gamedyn_jax import progression
from gamedyn_jax.progression import Panel, Spec
from gamedyn_jax.progression.data.packing import decision_counts
from gamedyn_jax.progression.process.parameters import conform


def long_game(players: int, levels: int, depth: float, seed: int = 0) -> Panel:
    """Two kinds of player who complete `depth` of the game on average; one in five goes deep."""
    rng = np.random.default_rng(seed)
    keen = rng.random(players) < 0.2
    mean = depth * levels * np.where(keen, 3, 0.5)
    completed = np.minimum(2 + rng.geometric(1 / mean), levels)
    offsets = np.concatenate([[0], completed.cumsum()])
    efficiency, last = np.empty(offsets[-1]), rng.normal(3, 0.8, players)
    for level in range(levels):
        on = np.flatnonzero(completed > level)
        noise = rng.normal(size=len(on)) * np.where(keen[on], 0.65, 1.05)
        last[on] = 3.5 + np.where(keen[on], 0.6, 0.3) * (last[on] - 3.5) + noise
        efficiency[offsets[on] + level] = last[on]
    points = np.linspace(200, 3000, levels)
    level = np.arange(offsets[-1]) - np.repeat(offsets[:-1], completed)
    operations = points[level] / np.exp(efficiency)
    return Panel(np.arange(players), offsets, operations, points, levels, np.zeros(players, bool))


def gradient_growth() -> None:
    spec = Spec(level_effects=False)
    parameters = conform(progression.PAPER_PARAMETERS, spec)
    parameters = parameters._replace(accomplishment_trend=np.zeros(2))
    for players, levels in [(500, 50), (500, 500), (500, 5000), (5000, 500)]:
        panel = long_game(players, levels, depth=0.2)

        def total(values: progression.Parameters, panel: Panel = panel) -> jax.Array:
            return progression.log_likelihood(values, panel, spec).sum()

        compiled = jax.jit(jax.grad(total)).lower(parameters).compile()
        jax.block_until_ready(compiled(parameters))
        began = time.process_time()
        for _ in range(3):
            jax.block_until_ready(compiled(parameters))
        print(
            f"{players:>6,} players, {levels:>5,} levels, "
            f"{decision_counts(panel, spec).sum():>8,} decisions: "
            f"{(time.process_time() - began) / 3 * 1000:7.1f} ms a gradient, "
            f"{compiled.memory_analysis().temp_size_in_bytes / 1e6:6.1f} MB"
        )


def job_growth() -> None:
    """CPU seconds of whole jobs at the default settings, compiling included."""
    for players, levels in product((500, 5000), (50, 500)):
        panel, times = long_game(players, levels, depth=0.2), {}
        jax.clear_caches()
        began = time.process_time()
        model = progression.fit(panel, method="map", progress=False)
        times["fit"] = time.process_time() - began
        for name in ("log_likelihood", "decisions", "survival", "outlook", "what_if"):
            began = time.process_time()
            getattr(model, name)(panel)
            times[name] = time.process_time() - began
        cells = ", ".join(f"{name} {seconds:.1f}" for name, seconds in times.items())
        print(f"{players:>6,} players, {levels:>5,} levels: {cells}", flush=True)


def large_fit(players: int, levels: int, depth: float) -> None:
    panel = long_game(players, levels, depth)
    print(f"{decision_counts(panel, Spec()).sum():,} decisions", flush=True)
    began = time.process_time()
    model = progression.fit(panel, method="map")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{time.process_time() - began:.0f} CPU s, peak memory {peak:.2f} GB\n{model}")
    print(model.summary().head(24).round(3).to_string())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["gradient", "jobs", "fit"])
    parser.add_argument("--players", type=int, default=200_000)
    parser.add_argument("--levels", type=int, default=500)
    parser.add_argument("--depth", type=float, default=0.02, help="mean share of the game played")
    options = parser.parse_args()
    if options.study == "gradient":
        gradient_growth()
    elif options.study == "jobs":
        job_growth()
    else:
        large_fit(options.players, options.levels, options.depth)
