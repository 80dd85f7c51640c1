"""Do fits find the truth?

    python benchmarks/levels_recovery.py coverage --panels 10 [--attempts]
    python benchmarks/levels_recovery.py delta
    python benchmarks/levels_recovery.py mode --seeds 10

"coverage" draws parameters from the prior, simulates a small panel, and counts the 90% intervals
that hold the truth. "delta" sets the mode's answers beside the posterior's, on the paper's game and
on one that nobody quits. "mode" repeats `method="map"` from different seeds.
"""

import argparse
import time
import warnings
from dataclasses import replace

import jax
import numpy as np
import pandas as pd

from gamedyn_jax import progression
from gamedyn_jax.progression import PAPER_PARAMETERS, Model, Panel, Parameters, Spec
from gamedyn_jax.progression.inference.diagnostics import labelled, permuted
from gamedyn_jax.progression.inference.priors import Priors, expanded, site_shapes

SPEC = Spec(classes=2, level_effects=False)


def drawn_from(priors: Priors, spec: Spec, steps: int, seed: int) -> Parameters:
    shapes = site_shapes(spec, steps)
    keys = jax.random.split(jax.random.key(seed), len(shapes))
    return Parameters(
        **{
            name: np.asarray(expanded(priors[name], shape).sample(key), float)
            for key, (name, shape) in zip(keys, shapes.items(), strict=True)
        }
    )


def simulated(truth: Parameters, spec: Spec, seed: int) -> Panel:
    if not spec.attempts:
        return progression.example_panel(seed=seed, parameters=truth, spec=spec)
    rows = progression.simulate_attempts(300, seed, truth)
    return progression.read_panel(rows, completed="won", levels=truth.steps)


def covered(model: Model, truth: Parameters) -> pd.DataFrame:
    """Classes are numbered draw by draw, by skill or variance, with no knowledge of the truth."""

    def values(each: Parameters) -> tuple[list, np.ndarray]:
        order = np.argsort(each.skill if model.spec.attempts else -each.variance, axis=-1)
        return labelled(permuted(each, order, model.spec), model.spec)

    labels, true = values(truth)
    low, high = np.quantile(values(model.draws)[1], [0.05, 0.95], axis=(0, 1))
    names = [name.partition("[")[0] for name, _ in labels]
    return pd.DataFrame({"parameter": names, "covered": (low <= true) & (true <= high)}).iloc[1:]


def coverage(spec: Spec, panels: int, draws_per_chain: int) -> None:
    example = progression.example_panel()
    if spec.attempts:
        rows = progression.simulate_attempts().query("level <= 8")
        example = progression.read_panel(rows, completed="won", levels=8)
    priors, tables = progression.default_priors(example, spec), []
    for seed in range(panels):
        truth = drawn_from(priors, spec, example.levels - spec.warmup, seed)
        panel = simulated(truth, spec, seed)
        for method in ("map", "mcmc"):
            model = progression.fit(
                panel, spec, method, priors=priors, max_draws=draws_per_chain, progress=False
            )
            tables.append(covered(model, truth).assign(method=method))
        print(
            f"panel {seed}: {panel.completed.mean():.1f} levels a player, "
            f"{tables[-1].covered.mean():.0%} covered. {model.record.problem or ''}",
            flush=True,
        )
    everything = pd.concat(tables)
    print(everything.pivot_table("covered", "parameter", "method", margins=True).round(3))
    print(f"{len(everything) // 2} intervals for each method")


def mode_against_posterior(posterior: Model, panel: Panel) -> None:
    """Every answer that rests on the normal approximation after "map"."""
    models = {"map": progression.fit(panel, SPEC, "map", progress=False), "mcmc": posterior}
    waiting = replace(panel, active=np.ones(len(panel.players), bool))

    def told(row: pd.Series, centre: str) -> str:
        return f"{row[centre]:.3f} ({row.low:.3f} to {row.high:.3f})"

    def answers(model: Model) -> dict[str, object]:
        effect = model.what_if(panel, 1.25 * panel.points).iloc[-2:]
        return {
            "quits": (1 - model.decisions(panel).probability).sum(),
            "finish": told(model.survival(panel).iloc[-1], "predicted"),
            "finish, class 1": told(model.class_survival(panel).iloc[-1], "predicted"),
            "levels, 25% more points": told(effect.iloc[0], "change"),
            "operations, the same": told(effect.iloc[1], "change"),
            "levels left": model.outlook(waiting).levels_left.mean(),
        }

    criteria = progression.compare(models, panel).set_index("model")[["dic", "waic", "loo"]].T
    table = pd.DataFrame({name: answers(model) for name, model in models.items()})
    print(f"{panel.quit.sum()} quits seen\n{pd.concat([table, criteria]).to_string()}", flush=True)


def delta_method(draws_per_chain: int) -> None:
    everyone = PAPER_PARAMETERS._replace(accomplishment=(9.0, 9.0))
    for panel in (progression.example_panel(), progression.example_panel(140, parameters=everyone)):
        posterior = progression.fit(panel, SPEC, max_draws=draws_per_chain, progress=False)
        mode_against_posterior(posterior, panel)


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
    parser.add_argument("study", choices=["coverage", "delta", "mode"])
    parser.add_argument("--attempts", action="store_true", help="for the model of attempts")
    parser.add_argument("--panels", type=int)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--draws", type=int, default=20_000, help="each fit's max_draws")
    options = parser.parse_args()
    warnings.simplefilter("ignore", progression.ConvergenceWarning)
    if options.study == "coverage":
        spec = Spec(attempts=True) if options.attempts else SPEC
        coverage(spec, options.panels or 10, options.draws)
    elif options.study == "delta":
        delta_method(options.draws)
    else:
        modes(options.seeds, options.panels or 1)
