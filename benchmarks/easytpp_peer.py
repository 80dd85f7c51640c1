"""Time one EasyTPP 0.3.0 model and print the figures as JSON.

speed.py runs this with the Python of an environment that holds `easy-tpp` and `torch`, so it
imports nothing of gamedyn_jax. Batches are sorted by length and padded ahead of the clock.
"""

import argparse
import json
import time
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from easy_tpp.config_factory import ModelConfig
from easy_tpp.model import BaseModel

WIDTH = 64
BATCH = 64
GENERATED = 10
PATIENCE = 15
Batch = dict[str, torch.Tensor]


def batches(sequences: dict[str, np.ndarray], part: str, kinds: int) -> list[Batch]:
    """One part of the file, in EasyTPP's padded form. Each sequence's time starts at zero."""
    offsets, times, types = (sequences[f"{part}_{name}"] for name in ("offsets", "time", "kind"))
    lengths = np.diff(offsets)
    order = np.argsort(lengths, kind="stable")
    order = order[lengths[order] > 1]
    padded = []
    for rows in np.split(order, range(BATCH, len(order), BATCH)):
        steps = np.arange(lengths[rows].max())
        real = steps < lengths[rows, None]
        index = offsets[rows, None] + np.minimum(steps, lengths[rows, None] - 1)
        clock = times[index] - times[index[:, :1]]
        padded.append(
            {
                "time_seqs": torch.tensor(clock).float(),
                "time_delta_seqs": torch.tensor(np.diff(clock, prepend=0)).float(),
                "type_seqs": torch.tensor(np.where(real, types[index], kinds)).long(),
                "seq_non_pad_mask": torch.tensor(real),
                "attention_mask": torch.tensor((steps > steps[:, None]) | ~real[:, None, :]),
            }
        )
    return padded


def build(name: str, kinds: int) -> BaseModel:
    """The library's defaults at width 64. Thinning gets 40 candidates, not the slower 500."""
    config = ModelConfig(
        model_id=name,
        hidden_size=WIDTH,
        num_event_types=kinds,
        num_event_types_pad=kinds + 1,
        event_pad_index=kinds,
        model_specs={"num_mix_components": 3},
        thinning={"num_exp": 40, "num_step_gen": GENERATED},
    )
    config.mean_log_inter_time, config.std_log_inter_time = 0.0, 1.0
    return BaseModel.generate_model_from_config(config)


def train_pass(model: BaseModel, optimiser: torch.optim.Optimizer, data: list[Batch]) -> int:
    """One pass in random batch order. Returns the events seen."""
    for index in torch.randperm(len(data)).tolist():
        loss, events = model.loglike_loss(**data[index])
        optimiser.zero_grad()
        (loss / events).backward()
        optimiser.step()
    return sum(int(batch["seq_non_pad_mask"].sum()) for batch in data)


@torch.no_grad()
def held_out(model: BaseModel, data: list[Batch], exact: bool = True) -> float:
    """Log-likelihood per event. The library's own integral, a mean over 20 fixed points that
    include both ends, is biased; the `exact` one is its trapezoid rule on 200."""
    rule = {"use_mc_samples": False, "loss_integral_num_sample_per_step": 200}
    with mock.patch.dict(vars(model), rule if exact else {}):
        losses, events = zip(*(model.loglike_loss(**batch) for batch in data), strict=True)
    return -float(sum(losses)) / sum(events)


def training(model: BaseModel, data: list[Batch], passes: int) -> dict[str, float]:
    """The fastest of `passes` passes, after one to warm up."""
    optimiser = torch.optim.Adam(model.parameters(), 1e-3)
    rates = []
    for _ in range(passes + 1):
        started = time.process_time()
        rates.append(train_pass(model, optimiser, data) / (time.process_time() - started))
    return {"per_second": max(rates)}


@torch.no_grad()
def generation(model: BaseModel, data: list[Batch], passes: int) -> dict[str, float]:
    """Continue a batch of median histories, cut to one length so that they run together."""
    batch = data[len(data) // 2]
    length = int(batch["seq_non_pad_mask"].sum(dim=1).min())
    batch = {name: values[:, :length] for name, values in batch.items()}
    model.eval()
    rates = []
    for _ in range(passes + 1):
        started = time.process_time()
        gaps, *_ = model.predict_multi_step_since_last_event(forward=True, **batch)
        rates.append(len(gaps) * GENERATED / (time.process_time() - started))
    return {"per_second": max(rates)}


def convergence(model: BaseModel, parts: dict[str, list[Batch]], passes: int) -> dict[str, float]:
    """Test likelihood at the best dev pass, and training time until then, scoring excluded."""
    optimiser = torch.optim.Adam(model.parameters(), 1e-2)
    spent, best = 0.0, {"dev": -np.inf, "passes": 0}
    for done in range(1, passes + 1):
        started = time.process_time()
        train_pass(model, optimiser, parts["train"])
        spent += time.process_time() - started
        dev = held_out(model, parts["dev"])
        if dev > best["dev"]:
            test = held_out(model, parts["test"])
            best = {"dev": dev, "log_likelihood": test, "cpu_seconds": spent, "passes": done}
            best["by_its_own_rule"] = held_out(model, parts["test"], exact=False)
        elif done - best["passes"] >= PATIENCE:
            break
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["training", "generation", "convergence"])
    parser.add_argument("model")
    parser.add_argument("sequences", help="an .npz file written by speed.py")
    parser.add_argument("passes", type=int)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    torch.manual_seed(0)
    torch.distributions.Distribution.set_default_validate_args(False)
    sequences = dict(np.load(arguments.sequences))
    kinds = int(sequences["train_kind"].max()) + 1
    names = {name.split("_")[0] for name in sequences}
    parts = {name: batches(sequences, name, kinds) for name in names}
    model = build(arguments.model, kinds)
    if arguments.job == "convergence":
        figures = convergence(model, parts, arguments.passes)
    else:
        job = training if arguments.job == "training" else generation
        figures = job(model, parts["train"], arguments.passes)
    # getrusage would report the peak of the larger process that started this one.
    peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
    print(json.dumps({**figures, "peak_mb": peak}))


if __name__ == "__main__":
    main()
