"""The real logs that the benchmarks use, and their forecast windows.

The files are not part of the project; docs/ says where each comes from.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from gamedyn_jax.engagement.data.log import Log
from gamedyn_jax.engagement.data.reading import read_log

SESSIONS = {"player": "pid", "time": "session_start", "end": "session_end"}


@dataclass(frozen=True)
class Dataset:
    """A file, how to read it, and cut-offs (00:00 UTC) whose horizons do not overlap."""

    file: str
    cutoffs: tuple[str, ...]
    horizon: str = "14D"
    columns: dict[str, Any] = field(default_factory=lambda: SESSIONS)


DATASETS = {
    "eve": Dataset("telemetry-eve-online.csv.gz", ("2021-07-12", "2021-07-26", "2021-08-09")),
    "outriders": Dataset(
        "telemetry-outriders.csv.gz",
        ("2021-05-10", "2021-06-07", "2021-07-05", "2021-08-02"),
        columns={**SESSIONS, "counts": ["deaths"]},
    ),
    "crew": Dataset("telemetry-the-crew-2.csv.gz", ("2021-07-11", "2021-07-25")),
    "cdnow": Dataset(
        "cdnow-sample.csv",
        ("1997-10-01",),
        "273D",
        {"player": "customer", "time": "date", "counts": ["cds"], "amounts": ["dollars"]},
    ),
}


def load(name: str, data: Path | str, **options: Any) -> Log:
    """The log `name` of DATASETS from the folder `data`; `options` go to `read_log`."""
    dataset = DATASETS[name]
    return read_log(Path(data) / dataset.file, **{**dataset.columns, **options})


def load_taxi(data: Path | str) -> dict[str, Log]:
    """Taxi's train, dev and test logs. As published, each sequence ends with its last event."""
    table = pd.read_csv(Path(data) / "taxi.csv.gz", dtype={"kind": str})
    log = read_log(table, player="taxi", time="hours", category="kind", observed_until="last_event")
    split = table.groupby("taxi")["split"].first()[log.players].to_numpy()
    return {name: log.select(split == name) for name in ("train", "dev", "test")}


def per_event(likelihood: pd.DataFrame) -> float:
    """The published Taxi figure, from a model's `log_likelihood` frame."""
    return float(likelihood.total.sum() / likelihood.events.sum())
