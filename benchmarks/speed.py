"""Training, simulation and the progression gradient, on whatever device is present.

    python -m benchmarks.speed [--data DIR] [--peer-python PATH]

Every job runs in a new process with no compilation cache, so that its compile time and peak
memory are its own. On a CPU, jobs are pinned to one core and rates are per CPU second. PATH is
the Python of an environment that holds `easy-tpp==0.3.0` and `torch`.
"""

import argparse
import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import numpy as np

from benchmarks.datasets import DATASETS, load, load_taxi, per_event
from benchmarks.engagement_growth import sessions_log, steady_log
from gamedyn_jax import engagement, progression
from gamedyn_jax.core.sharding import ALONE
from gamedyn_jax.engagement.baselines.constants import combinations
from gamedyn_jax.engagement.data.outcomes import window_actuals
from gamedyn_jax.engagement.forecasting import summing
from gamedyn_jax.engagement.process import counts, simulation
from gamedyn_jax.engagement.training import gradient, levels, schedule
from gamedyn_jax.engagement.training.batches import lanes_for
from gamedyn_jax.engagement.training.training_set import TrainingSet
from gamedyn_jax.progression.data.examples import PAPER_PARAMETERS

Figures = dict[str, Any]
PARTS = (
    "training",
    "simulation",
    "score",
    "host",
    "progression",
    "posterior",
    "agreement",
    "taxi",
    "eve",
    "analyst",
)
# Keeping freed memory makes EasyTPP several times faster than it is out of the box.
PEER_ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**34)}
RATE = itemgetter("per_second")
TAXI_EPOCHS = (4, 6, 8, 12, 16, 24, 32, 48, 64)


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    clock = time.process_time if on_cpu() else time.perf_counter
    started = clock()
    return jax.block_until_ready(work()), clock() - started


def speed(amount: float, seconds: list[float]) -> Figures:
    """The fastest repeat's rate, as for the peers. The first run also compiled."""
    fastest = min(seconds[1:])
    return {"per_second": amount / fastest, "compile_seconds": seconds[0] - fastest}


def device_job() -> Figures:
    return {"cpu": on_cpu(), "name": jax.devices()[0].device_kind, "jax": jax.__version__}


def training_job(paper: bool, players: int, repeats: int) -> Figures:
    """Activities per second. The calendar is left out, since the peers cannot use one."""
    log = replace(engagement.example_log(players), calendar=None)
    spec = engagement.Spec.paper(hidden=64) if paper else engagement.Spec()
    # The chain's fit would run beside the passes, and be counted in them. `analyst` includes it.
    with mock.patch.object(levels, "fit", return_value=({}, np.zeros(2))):
        history = engagement.fit(log, spec, epochs=repeats + 2, progress=False).history
    elapsed = history["cpu_seconds" if on_cpu() else "seconds"]
    return speed(len(log), np.diff(elapsed, prepend=0).tolist())


def simulation_job(data: str | None, epochs: int | None, players: int, repeats: int) -> Figures:
    """Simulated activities per second of a whole forecast from a state."""
    log = load("outriders", data).before("2021-06-07") if data else steady_log(players, 60, 0)
    model = engagement.fit(log, epochs=epochs, progress=False)
    forecast = partial(model.forecast, model.state(log), horizon="14D", progress=False)
    results, seconds = zip(*(timed(forecast) for _ in range(repeats + 1)), strict=True)
    return speed(results[0].simulated_events, list(seconds))


def score_job(players: int, repeats: int) -> Figures:
    """Players per second of `model.score`, from a state."""
    log = steady_log(players, 10, 0)
    model = engagement.fit(log.select(np.arange(2000)), epochs=1, progress=False)
    score = partial(model.score, model.state(log))
    return speed(players, [timed(score)[1] for _ in range(repeats + 1)])


def host_job(players: int) -> Figures:
    """The share of 30 passes of training, and of a forecast, spent outside compiled programs."""
    log, inside = sessions_log(players), [0.0]

    def clocked(program: Callable[..., Any], *arguments: Any) -> Any:
        result, seconds = timed(partial(program, *arguments))
        inside[0] += seconds
        return result

    def share(work: Callable[[], Any]) -> float:
        work()
        inside[0] = 0
        seconds = timed(work)[1]
        return 1 - inside[0] / seconds

    model = engagement.fit(log, epochs=1, progress=False)
    data = TrainingSet(log, ALONE)
    options = schedule.Options(0, 30, lanes_for(data, None), None, None)
    programs = {gradient: "update", simulation: "run", counts: "draw", summing: "_add _pooled"}
    with ExitStack() as stack:
        for module, names in programs.items():
            for name in names.split():
                stack.enter_context(
                    mock.patch.object(module, name, partial(clocked, getattr(module, name)))
                )
        return {
            "training": share(
                lambda: schedule.Run(model.fitted.engine, data, options).train(False)
            ),
            "forecast": share(partial(model.forecast, model.state(log), progress=False)),
        }


def analyst_job(method: str, players: int) -> Figures:
    """Seconds from a log of sessions to each player's expected activities and hours."""
    log = sessions_log(players)
    past, began = log.cut(log.end - 14 * 24), time.perf_counter()
    if method == "LightGBM":
        from benchmarks.peers import boosted_trees

        scores = boosted_trees(past, 14 * 24, threads=2, targets=("activities", "hours"))
    else:
        scores = engagement.fit(past, progress=False).score(past)
    seconds = time.perf_counter() - began
    errors = scores["activities"] - window_actuals(log, past.end, log.end)["activities"]
    return {"seconds": seconds, "activities": len(past), "rmse": float(np.sqrt(np.mean(errors**2)))}


def progression_job(players: int) -> Figures:
    """Gradients per second of the two-class likelihood."""
    panel, spec = progression.example_panel(players), progression.Spec.paper()
    slope = jax.jit(jax.grad(lambda values: progression.log_likelihood(values, panel, spec).sum()))
    values = jax.device_put(PAPER_PARAMETERS)
    return speed(1, [timed(partial(slope, values))[1] for _ in range(50)])


def posterior_job() -> Figures:
    """The paper's model and number of players, by MCMC."""
    panel, spec = progression.example_panel(), progression.Spec.paper()
    model, seconds = timed(partial(progression.fit, panel, spec, progress=False))
    table = model.summary()
    return {"seconds": seconds, "r_hat": float(table.r_hat.max()), "ess": float(table.ess.min())}


def agreement_job() -> Figures:
    """Results that should not depend on the device."""
    log, panel = engagement.example_log(300), progression.example_panel()
    model = engagement.fit(log, epochs=5, progress=False)
    terms = progression.log_likelihood(PAPER_PARAMETERS, panel, progression.Spec.paper())
    return {
        "log_likelihood": per_event(model.log_likelihood(log)),
        "forecast": float(model.forecast(log, progress=False).totals["mean"][0]),
        "levels_log_likelihood": float(terms.mean()),
    }


def taxi_job(data: str, epochs: int) -> Figures:
    logs = load_taxi(data)
    model, seconds = timed(partial(engagement.fit, logs["train"], epochs=epochs, progress=False))
    return {"log_likelihood": per_event(model.log_likelihood(logs["test"])), "seconds": seconds}


def eve_job(data: str, epochs: int | None) -> Figures:
    log = load("eve", data)
    engagement.fit(log, epochs=epochs, progress=False).forecast(log, DATASETS["eve"].horizon)
    return {}


JOBS = {name: job for name, job in globals().items() if name.endswith("_job")}


def work(name: str, options: str) -> None:
    """What a job's own process does."""
    figures = JOBS[name](**json.loads(options))
    figures["peak_mb"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    if memory := jax.devices()[0].memory_stats():
        figures["device_mb"] = memory["peak_bytes_in_use"] / 2**20
    print(json.dumps(figures))


def launch(
    command: list[str], cores: int | None, environment: dict[str, str], limit: float | None = None
) -> Figures:
    """Run a job on `cores` cores, where the system can pin it, and read its last line."""
    pin = []
    if cores and shutil.which("taskset"):
        pin = ["taskset", "-c", ",".join(map(str, sorted(os.sched_getaffinity(0))[:cores]))]
    output = subprocess.check_output(
        pin + command, env=os.environ | environment, text=True, timeout=limit
    )
    return json.loads(output.splitlines()[-1])


def ours(
    job: Callable[..., Figures], cores: int | None, limit: float | None = None, **options: Any
) -> Figures:
    """A job that is given a number of `cores` runs on the CPU."""
    command = [sys.executable, "-m", "benchmarks.speed", "--job", job.__name__, json.dumps(options)]
    platform = {"JAX_PLATFORMS": "cpu"} if cores else {}
    return launch(command, cores, {"JAX_ENABLE_COMPILATION_CACHE": "false", **platform}, limit)


def peers(run: argparse.Namespace, job: str, models: list[str], passes: int) -> dict[str, Figures]:
    """EasyTPP's figures by model, on Taxi for convergence and else on the example log."""
    if not run.peer_python:
        return {}
    logs = load_taxi(run.data) if job == "convergence" else {"train": engagement.example_log()}
    arrays = {}
    for part, log in logs.items():
        kind = np.maximum(combinations(log), 0) if log.category is None else log.category
        days = log.start / (24 if log.clock.dated else 1)
        arrays |= {f"{part}_offsets": log.offsets, f"{part}_time": days, f"{part}_kind": kind}
    script, results = Path(__file__).with_name("easytpp_peer.py"), {}
    with tempfile.TemporaryDirectory() as folder:
        np.savez(path := Path(folder) / "sequences.npz", **arrays)
        for model in models:
            command = [run.peer_python, str(script), job, model, str(path), str(passes)]
            results[model] = show(f"{job}, EasyTPP {model}", launch(command, 1, PEER_ALLOCATOR))
    return results


def show(title: str, figures: Figures) -> Figures:
    cells = [
        f"{name.replace('_', ' ')} {value:,.{0 if abs(value) >= 100 else 3}f}"
        for name, value in figures.items()
    ]
    print(f"{title:<40} {'; '.join(cells)}", flush=True)
    return figures


def compare(title: str, figures: Figures, rivals: dict[str, Figures], names: list[str]) -> None:
    if rivals:
        best = max(names, key=lambda name: RATE(rivals[name]))
        rates = RATE(figures), RATE(rivals[best])
        print(f"=> {title}: {rates[0]:,.0f} is {rates[0] / rates[1]:.1f}x {best}'s {rates[1]:,.0f}")


def race_on_taxi(run: argparse.Namespace, cores: int | None) -> None:
    """Ever longer cold fits, until one reaches the best likelihood of THP and NHP."""
    rivals = peers(run, "convergence", ["THP", "NHP"], 1 if run.quick else 300)
    name = max(rivals, key=lambda name: rivals[name]["log_likelihood"])
    for epochs in TAXI_EPOCHS[: 1 if run.quick else None]:
        result = show(f"Taxi, {epochs} passes", ours(taxi_job, cores, data=run.data, epochs=epochs))
        if result["log_likelihood"] >= rivals[name]["log_likelihood"]:
            ratio = rivals[name]["cpu_seconds"] / result["seconds"]
            print(f"=> Taxi: {ratio:.1f}x sooner than {name}")
            return
    print(f"=> Taxi: {name}'s likelihood was not reached")


def race_the_analyst(players: int) -> None:
    """LightGBM is stopped once it has had a minute and twice our time."""
    title, job = (
        f"fit and score {players:,} players",
        partial(ours, analyst_job, 2, players=players),
    )
    seconds = show(f"{title}, gamedyn", job(method="gamedyn"))["seconds"]
    try:
        peer = show(f"{title}, LightGBM", job(limit=2 * seconds + 60, method="LightGBM"))
        print(f"=> {seconds / peer['seconds']:.2f}x LightGBM's time")
    except subprocess.TimeoutExpired:
        print(f"=> LightGBM's process had not finished after {2 * seconds + 60:.0f} s")


def measure(run: argparse.Namespace) -> None:
    device = ours(device_job, None)
    cores, scale = (1, 1) if device["cpu"] else (None, 25)
    repeats, epochs = (1, 1) if run.quick else (3, None)
    per = "CPU second on one core" if device["cpu"] else "second (EasyTPP: CPU second on one core)"
    print(f"{device['name']}, jax {device['jax']}. Rates are per {per}.", flush=True)
    if "training" in run.parts:
        train = partial(ours, training_job, cores, players=2020 * scale, repeats=repeats)
        turns = [
            {
                "paper": show("training, Spec.paper(hidden=64)", train(paper=True)),
                "default": show("training, Spec()", train(paper=False)),
                **peers(run, "training", ["SAHP", "THP", "IntensityFree", "RMTPP"], repeats),
            }
            for _ in range(1 if run.quick else run.turns)
        ]
        best = {name: max((turn[name] for turn in turns), key=RATE) for name in turns[0]}
        paper, default = best.pop("paper"), best.pop("default")
        compare("Spec.paper(hidden=64)", paper, best, ["SAHP", "THP"])
        compare("Spec()", default, best, ["IntensityFree"])
    if "simulation" in run.parts:
        options = {
            "epochs": epochs,
            "players": (200 if run.quick else 4000) * scale,
            "repeats": repeats,
        }
        result = ours(simulation_job, cores, data=run.data, **options)
        show(f"simulation, {'Outriders' if run.data else 'steady players'}", result)
        rivals = peers(run, "generation", ["RMTPP", "IntensityFree", "THP", "NHP"], repeats)
        compare("simulation", result, rivals, list(rivals))
    if "score" in run.parts:
        show("score from a state", ours(score_job, cores, players=100_000, repeats=repeats))
    if "host" in run.parts:
        show("the host's share of the time", ours(host_job, cores, players=5000 * scale))
    if "analyst" in run.parts and device["cpu"]:
        for players in run.players:
            race_the_analyst(players)
    if "progression" in run.parts:
        for players in (592, 20_000 * scale)[: 1 if run.quick else None]:
            result = ours(progression_job, cores, players=players)
            show(f"progression gradient, {players:,} players", result)
    if "posterior" in run.parts and not run.quick:
        show("progression posterior, 592 players", ours(posterior_job, cores))
    if "agreement" in run.parts:
        for name, own in {"cpu": 2, device["name"]: cores}.items():
            show(f"results on {name}", ours(agreement_job, own))
    if "taxi" in run.parts and run.data and run.peer_python:
        race_on_taxi(run, cores)
    if "eve" in run.parts and run.data:
        started = time.perf_counter()
        result = ours(eve_job, cores and 2, data=run.data, epochs=epochs)
        title = f"read, fit, forecast EVE{' on 2 cores' if cores else ''}"
        show(title, {"wall_seconds": time.perf_counter() - started, **result})


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", help="the folder of real logs; adds Outriders, Taxi and EVE")
    parser.add_argument("--peer-python", help="adds EasyTPP, and with --data the race on Taxi")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--players", nargs="+", type=int, default=[20_000], help="for `analyst`")
    parser.add_argument("--turns", type=int, default=3, help="each trainer keeps its fastest")
    parser.add_argument("--quick", action="store_true", help="only check that everything runs")
    parser.add_argument("--job", nargs=2, help=argparse.SUPPRESS)
    run = parser.parse_args()
    if run.job:
        work(*run.job)
    else:
        measure(run)


if __name__ == "__main__":
    main()
