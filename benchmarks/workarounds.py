"""What `compiler.OLDER_CODE` gains on a CPU, and what Flax's layers would cost.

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
import numpy as np
from flax import nnx

from gamedyn_jax import engagement
from gamedyn_jax.core import compiler
from gamedyn_jax.engagement.process.network.encoder import GRU
from gamedyn_jax.engagement.process.network.layers import Dense
from gamedyn_jax.engagement.training import gradient


def race(title: str, variants: dict[str, Callable[[], Any]], repeats: int) -> None:
    """Print each variant's median CPU time over that of the first."""

    def seconds(work: Callable[[], Any]) -> float:
        began = time.process_time()
        jax.block_until_ready(work())
        return time.process_time() - began

    times = np.array([[seconds(work) for work in variants.values()] for _ in range(repeats)])
    for name, ratio in zip(variants, np.median(times / times[:, :1], axis=0), strict=True):
        print(f"{title}, {name}: {ratio:.2f}", flush=True)


def program(
    function: Any, arguments: tuple[Any, ...], options: dict[str, Any]
) -> Callable[[], Any]:
    jax.clear_caches()
    lowered = jax.jit(lambda arrays: function.__wrapped__(*merged(arrays, arguments))).lower
    arrays = [None if isinstance(x, engagement.Spec) else x for x in arguments]
    code, began = lowered(arrays), time.process_time()
    compiled = code.compile(options)
    print(f"Compiled in {time.process_time() - began:.1f} CPU s with {options}", flush=True)
    return partial(compiled, arrays)


def merged(arrays: list[Any], arguments: tuple[Any, ...]) -> list[Any]:
    return [given if x is None else x for x, given in zip(arrays, arguments, strict=True)]


def flax_gru(own: GRU, hidden: Any, inputs: Any) -> Any:
    cell = nnx.eval_shape(lambda: nnx.GRUCell(len(inputs), len(hidden), rngs=nnx.Rngs(0)))
    first = {"kernel": own.from_input.kernel[...].T, "bias": own.from_input.bias[...]}
    weights = {"dense_i": first, "dense_h": {"kernel": own.from_hidden.kernel[...].T}}
    return nnx.merge(nnx.graphdef(cell), weights)(hidden.T, inputs.T)[0].T


def flax_linear(own: Dense, x: Any) -> Any:
    outputs, inputs = own.kernel.shape
    layer = nnx.eval_shape(lambda: nnx.Linear(inputs, outputs, use_bias=False, rngs=nnx.Rngs(0)))
    found = nnx.merge(nnx.graphdef(layer), {"kernel": own.kernel[...].T})(x.T)
    return (found if own.bias is None else found + own.bias[...][None]).T


def main() -> None:
    jax.config.update("jax_enable_compilation_cache", False)
    log = replace(engagement.example_log(200), calendar=None)
    with mock.patch.object(gradient, "update", wraps=gradient.update) as network:
        engagement.fit(log, epochs=1, progress=False)
    training = partial(program, gradient.update, network.call_args.args)
    variants = {"as it is": training(compiler.OLDER_CODE), "without the older code": training({})}
    for name, (layer, call) in {
        "nnx.GRUCell": (GRU, flax_gru),
        "nnx.Linear": (Dense, flax_linear),
    }.items():
        with mock.patch.object(layer, "__call__", call):
            variants[f"with {name}"] = training(compiler.OLDER_CODE)
    race("The network's update", variants, 150)


if __name__ == "__main__":
    main()
