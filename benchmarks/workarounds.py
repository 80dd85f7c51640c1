"""What each workaround in `core/compiler.py` gains on a CPU, and Flax's GRU beside this one.

    python -m benchmarks.workarounds

All variants are compiled first, and then take turns, so that the machine's drift cancels.
"""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from gamedyn_jax import engagement
from gamedyn_jax.core import compiler, devices
from gamedyn_jax.engagement.process import simulation
from gamedyn_jax.engagement.process.network.encoder import GRU
from gamedyn_jax.engagement.training import batches, gradient

jax.config.update("jax_enable_compilation_cache", False)


def race(title: str, variants: dict[str, Callable[[], Any]], repeats: int) -> None:
    """Print each variant's median CPU time over that of the first."""

    def seconds(work: Callable[[], Any]) -> float:
        began = time.process_time()
        jax.block_until_ready(work())
        return time.process_time() - began

    times = np.array([[seconds(work) for work in variants.values()] for _ in range(repeats)])
    for name, ratio in zip(variants, np.median(times / times[:, :1], axis=0), strict=True):
        print(f"{title}, {name}: {ratio:.2f}", flush=True)


def last_call(module: Any, name: str, work: Callable[[], Any]) -> tuple[Any, ...]:
    with mock.patch.object(module, name, wraps=getattr(module, name)) as spy:
        work()
    return spy.call_args_list[len(spy.call_args_list) // 2].args


def variants_of(title: str, function: Any, arguments: tuple[Any, ...]) -> dict[str, Any]:
    def built(name: str, options: dict[str, Any]) -> Callable[[], Any]:
        jax.clear_caches()
        plain, began = jax.jit(function.__wrapped__, static_argnames="spec"), time.process_time()
        program = plain.lower(*arguments).compile(options)
        print(f"{title}, {name}: compiles in {time.process_time() - began:.1f} s", flush=True)
        return partial(program, *(x for x in arguments if not isinstance(x, engagement.Spec)))

    found = {"as it is": built("as it is", compiler.CPU_OPTIONS)}
    for option in compiler.CPU_OPTIONS:
        others = {key: value for key, value in compiler.CPU_OPTIONS.items() if key != option}
        found[f"without {option}"] = built(f"without {option}", others)
    with mock.patch.object(compiler, "SPARE_ROWS", 0):
        found["without the spare row"] = built("without the spare row", compiler.CPU_OPTIONS)
    found["old"] = built("old", compiler.CPU_OPTIONS | {"xla_cpu_use_fusion_emitters": False})
    return found


def cells() -> dict[str, Callable[[], Any]]:
    """The gradient through one batch of a GRU, with lanes last and as Flax lays them out."""
    inputs = np.random.default_rng(0).normal(size=(batches.STEPS, 16, devices.LANES)).astype("f")

    def slope(cell: Any, hidden: Any, inputs: Any) -> Callable[[], Any]:
        graph, weights = nnx.split(cell)

        def total(weights: Any) -> Any:
            def step(hidden: Any, x: Any) -> tuple[Any, Any]:
                return (jax.tree.leaves(nnx.merge(graph, weights)(hidden, x))[0],) * 2

            return (jax.lax.scan(step, hidden, inputs)[1] ** 2).sum()

        return partial(compiler.compiled()(jax.grad(total)), weights)

    flax_cell, hidden = nnx.GRUCell(16, 32, rngs=nnx.Rngs(0)), jnp.zeros((32, devices.LANES))
    return {
        "lanes last": slope(GRU(16, 32), hidden, inputs),
        "nnx.GRUCell": slope(flax_cell, hidden.T, inputs.swapaxes(1, 2)),
    }


def main() -> None:
    log, models = replace(engagement.example_log(200), calendar=None), []
    training = last_call(gradient, "update", lambda: models.append(engagement.fit(log, epochs=1)))
    drawing = last_call(simulation, "run", lambda: models[0].forecast(log, paths=50))
    race("training", variants_of("training", gradient.update, training), 100)
    race("simulation", variants_of("simulation", simulation.run, drawing), 30)
    race("a GRU's gradient", cells(), 300)


if __name__ == "__main__":
    main()
