"""Do fits find the truth?

    python benchmarks/levels_recovery.py coverage --panels 10
    python benchmarks/levels_recovery.py mode --seeds 10

"coverage" draws parameters from the prior, simulates a paper-sized panel, and counts the 90%
intervals that hold the truth. "mode" repeats `method="map"` from different seeds.
"""

import argparse
import time
import warnings

import jax
import numpy as np
import pandas as pd

from gamedyn_jax import progression
from gamedyn_jax.progression import Panel, Parameters, Spec
from gamedyn_jax.progression.inference.diagnostics import class_order, labelled, permuted
from gamedyn_jax.progression.inference.priors import Priors, expanded, site_shapes

SPEC = Spec(classes=2, level_effects=False)


def drawn_from(priors: Priors, seed: int) -> tuple[Parameters, Panel]:
    shapes = site_shapes(SPEC, 21)
    keys = jax.random.split(jax.random.key(seed), len(shapes))
    truth = Parameters(
        **{
            name: np.asarray(expanded(priors[name], shape).sample(key), float)
            for key, (name, shape) in zip(keys, shapes.items(), strict=True)
        }
    )
    return truth, progression.example_panel(seed=seed, parameters=truth, spec=SPEC)


def coverage(panels: int, draws_per_chain: int) -> None:
    priors, tables = progression.default_priors(progression.example_panel(), SPEC), []
    warnings.simplefilter("ignore", progression.ConvergenceWarning)
    for seed in range(panels):
        truth, panel = drawn_from(priors, seed)
        began = time.process_time()
        model = progression.fit(
            panel, SPEC, priors=priors, max_draws=draws_per_chain, progress=False
        )
        # Numbering by variance, draw by draw, needs no knowledge of the truth.
        truth = permuted(truth, class_order(truth, SPEC), SPEC)
        draws = permuted(model.draws, np.argsort(-model.draws.variance, axis=-1), SPEC)
        labels, values = labelled(truth, SPEC)
        low, high = np.quantile(labelled(draws, SPEC)[1], [0.05, 0.95], axis=(0, 1))
        table = pd.DataFrame(labels, columns=["parameter", "class"])
        tables.append(table.assign(covered=(low <= values) & (values <= high)).iloc[1:])
        summary = model.summary()
        print(
            f"panel {seed}: {panel.completed.mean():.1f} levels a player, "
            f"{tables[-1].covered.mean():.0%} covered, R-hat {summary.r_hat.max():.3f}, "
            f"ESS {summary.ess.min():.0f}, {time.process_time() - began:.0f} CPU s",
            flush=True,
        )
    everything = pd.concat(tables)
    print(everything.groupby("parameter", sort=False).covered.mean().round(2).to_string())
    print(f"all {len(everything)} intervals: {everything.covered.mean():.1%}")


def modes(seeds: int, panels: int) -> None:
    for index in range(panels):
        panel, found, seconds = progression.example_panel(seed=index), [], []
        for seed in range(seeds):
            began = time.process_time()
            model = progression.fit(panel, SPEC, method="map", seed=seed, progress=False)
            seconds.append(time.process_time() - began)
            found.append(model.log_likelihood(panel).log_likelihood.sum())
        same = max(np.sum(np.abs(np.array(found) - value) < 0.1) for value in found)
        print(
            f"panel {index}: {same} of {seeds} seeds within 0.1 of one log-likelihood "
            f"({min(found):.2f} to {max(found):.2f}); CPU seconds: first {seconds[0]:.1f}, "
            f"median {np.median(seconds):.1f}",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["coverage", "mode"])
    parser.add_argument("--panels", type=int)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--draws", type=int, default=20_000, help="each fit's max_draws")
    options = parser.parse_args()
    if options.study == "coverage":
        coverage(options.panels or 10, options.draws)
    else:
        modes(options.seeds, options.panels or 1)
