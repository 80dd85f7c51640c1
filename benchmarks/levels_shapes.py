"""Does `fit(method="map")` run, and converge, on panels of every shape?

python benchmarks/levels_shapes.py
"""

import time

import numpy as np
import pandas as pd

from gamedyn_jax import progression
from gamedyn_jax.progression import Panel

# Players, levels and the chance of quitting at each.
SHAPES = [
    *((players, 5, 0.2) for players in (3, 100, 50_000)),
    *((8000, levels, 0.1) for levels in (10, 14, 24)),
    (20_000, 30, 0.1),
    (2000, 200, 0.03),
    (150, 2000, 0.003),
]


def plain_panel(players: int, levels: int, quit_rate: float) -> Panel:
    """Players who are all alike, and whose quitting has nothing to do with their operations."""
    rng = np.random.default_rng(0)
    completed = np.minimum(rng.geometric(quit_rate, players), levels)
    rows = pd.DataFrame({"player": np.repeat(np.arange(players), completed)})
    rows["level"] = rows.groupby("player").cumcount() + 1
    rows["operations"] = rng.poisson(20, len(rows)) + 1
    return progression.read_panel(rows, levels=levels)


if __name__ == "__main__":
    for shape in SHAPES:
        panel, began = plain_panel(*shape), time.process_time()
        model = progression.fit(panel, method="map", progress=False)
        spent, table = time.process_time() - began, model.decisions(panel)
        print(
            f"{shape[0]:>6,} players, {shape[1]:>5,} levels: {spent:4.0f} CPU s, "
            f"converged {model.converged}, {(1 - table.probability).sum():,.0f} quits predicted, "
            f"{(~table.played).sum():,} seen",
            flush=True,
        )
