"""How close is the rational solver to much finer solutions, over the paper's 21 levels?

    python benchmarks/levels_rational.py

One finer solution is the same solver with 4 times the paths. The other shares nothing with it but
the beliefs: value iteration on a large cloud of states, with Gauss-Hermite expectations.
"""

import argparse
from dataclasses import replace

import jax
import numpy as np
from scipy import special

from gamedyn_jax import progression
from gamedyn_jax.progression import Panel, Parameters, Spec
from gamedyn_jax.progression.analysis.summaries import solve
from gamedyn_jax.progression.data.packing import pack
from gamedyn_jax.progression.process.beliefs import Beliefs, observe, predict
from gamedyn_jax.progression.process.parameters import conform
from gamedyn_jax.progression.process.solver import Lookahead

NAMES = Spec(classes=1, expectation="rational").names[1:]
CASES = {
    "moderate": (0.1, (-1.5, -0.02, -5.0, -0.1, -0.1, 0.0, 1.0, 0.4, 1.5, 0.6)),
    "moderate, firm beliefs": (1.0, (-1.5, -0.02, -5.0, -0.1, -0.1, 0.0, 1.0, 0.4, 1.5, 0.6)),
    "Table 2b, A2": (
        1e-4,
        (-5.735, 0.068, -7.773, -0.285, 0.043, -0.004, 1.23, 0.816, 2.166, 0.385),
    ),
    "Table 2a, Achievers": (
        0.1,
        (0.961, -0.713, -2.946, -0.248, 0.361, -0.025, 2.619, 0.418, 1.46, 0.592),
    ),
}
CLOUD, FEATURES = 30_000, 500


def value_iteration(own: dict[str, float], panel: Panel, spec: Spec) -> np.ndarray:
    """The value of playing at each of the panel's decisions."""
    rng, states = np.random.default_rng(0), pack(panel, spec).states
    log_points, steps = np.asarray(states.log_points, float), len(states.log_points)
    real = [
        Beliefs(*(field[0, states.step == step].astype(float) for field in states.beliefs))
        for step in range(1, steps + 1)
    ]

    def log_operations(beliefs: Beliefs, step: int, shock: np.ndarray) -> np.ndarray:
        mean, spread = predict(beliefs)
        return np.clip(
            log_points[step - 1] - mean + np.sqrt(own["variance"] * spread) * shock, -20, 20
        )

    def advance(beliefs: Beliefs, step: int, shock: np.ndarray) -> Beliefs:
        return observe(beliefs, log_points[step - 1] - log_operations(beliefs, step, shock))

    def expect(function, nodes: int) -> np.ndarray:  # noqa: ANN001
        shocks, weights = special.roots_hermitenorm(nodes)
        return sum(w * function(z) for z, w in zip(shocks, weights / weights.sum(), strict=True))

    def flow(beliefs: Beliefs, step: int) -> np.ndarray:
        gain, cost, reward = (
            own[name] + own[f"{name}_trend"] * step for name in ("gain", "cost", "accomplishment")
        )
        enjoyed = expect(lambda z: np.log1p(np.exp(log_operations(beliefs, step, z))), 7)
        spent = log_operations(beliefs, step, 0) + own["variance"] * predict(beliefs)[1] / 2
        return np.exp(gain) * enjoyed - np.exp(cost + np.minimum(spent, 20)) + reward

    def worth(value: np.ndarray) -> np.ndarray:
        return value * special.ndtr(value) + np.exp(-value * value / 2) / np.sqrt(2 * np.pi)

    def describe(beliefs: Beliefs, step: int) -> np.ndarray:
        mean, spread = predict(beliefs)
        ahead = [predict(advance(beliefs, step, z)) for z in (-1, 1)]
        columns = [mean, np.log(spread), beliefs.sum_xy / beliefs.sum_xx, np.log(beliefs.sum_xx)]
        columns += [
            beliefs.mean_x,
            beliefs.last,
            *(f(x) for pair in ahead for f, x in zip((np.copy, np.log), pair, strict=True)),
        ]
        return np.stack(columns, axis=1)

    def regression(cloud: Beliefs, step: int, values: np.ndarray):  # noqa: ANN202
        inputs = describe(cloud, step)
        centre, scale = np.median(inputs, 0), np.subtract(*np.quantile(inputs, [0.9, 0.1], 0))
        weights = rng.normal(0, 0.8, (inputs.shape[1], FEATURES)).astype(np.float32)
        bias = rng.normal(0, 1, FEATURES).astype(np.float32)

        def basis(beliefs: Beliefs) -> np.ndarray:
            squashed = np.arcsinh((describe(beliefs, step) - centre) / scale).astype(np.float32)
            return np.tanh(squashed @ weights + bias)

        design = basis(cloud).astype(float)
        gram = design.T @ design + 1e-2 * np.eye(FEATURES)
        fitted = np.linalg.solve(gram, design.T @ values).astype(np.float32)
        return lambda beliefs: np.clip(basis(beliefs) @ fitted, values.min(), values.max())

    def resample(beliefs: Beliefs, size: int) -> list[np.ndarray]:
        return [
            field[rows]
            for rows in [rng.integers(len(beliefs.last), size=size)]
            for field in beliefs
        ]

    clouds, cloud = {}, real[0]
    for step in range(2, steps + 1):
        parts = zip(
            resample(cloud, CLOUD * 3 // 4), resample(real[step - 2], CLOUD // 4), strict=True
        )
        shocks = 1.2 * rng.standard_normal(CLOUD)
        cloud = clouds[step] = advance(Beliefs(*map(np.concatenate, parts)), step - 1, shocks)

    futures = {steps: lambda beliefs: own["completion"]}

    def value(beliefs: Beliefs, step: int, nodes: tuple[int, ...]) -> np.ndarray:
        """Exact over as many further levels as there are `nodes`; fitted beyond."""
        future = ahead(beliefs, step, nodes) if nodes and step < steps else futures[step](beliefs)
        return flow(beliefs, step) + spec.discount * future

    def ahead(beliefs: Beliefs, step: int, nodes: tuple[int, ...]) -> np.ndarray:
        return expect(
            lambda z: worth(value(advance(beliefs, step, z), step + 1, nodes[1:])), nodes[0]
        )

    for step in range(steps - 1, 1, -1):
        futures[step] = regression(clouds[step], step, ahead(clouds[step], step, (9,)))
    return np.concatenate([value(real[step - 1], step, (21, 9)) for step in range(1, steps + 1)])


def main(paths: int) -> None:
    panel = progression.example_panel(160)
    panel = panel.select(np.r_[np.arange(140), np.argsort(panel.completed)[-1]])
    for name, (weight, values) in CASES.items():
        own = dict(zip(NAMES, values, strict=True))
        spec = Spec(1, "rational", belief_weight=weight, level_effects=False, rational_paths=paths)
        iterated = special.ndtr(value_iteration(own, panel, spec))
        ours, finer = (
            special.ndtr(
                solve(
                    conform(Parameters(**own), each),
                    jax.device_put(pack(panel, each)),
                    each,
                    Lookahead(21),
                )[0]
            )[0, : len(iterated)]
            for each in (spec, replace(spec, rational_paths=2048))
        )
        print(f"{name}: {len(ours)} decisions, mean probability {finer.mean():.2f}")
        for label, first, second in (
            (f"{paths} paths against 2,048", ours, finer),
            (f"{paths} paths against value iteration", ours, iterated),
            ("2,048 paths against value iteration", finer, iterated),
        ):
            gap = np.abs(first - second)
            print(
                f"  {label}: {np.mean(gap <= 0.01):.1%} within 0.01, 99th percentile "
                f"{np.quantile(gap, 0.99):.4f}, mean difference {np.mean(first - second):+.4f}",
                flush=True,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--paths", type=int, default=Spec().rational_paths)
    main(parser.parse_args().paths)
