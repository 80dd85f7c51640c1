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
    by_day: bool = False
    """Whether an activity is a day with play, or with a positive invoice."""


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
    "social": Dataset(
        "social-game-days.csv.gz", ("2013-07-04",), "28D", {"time": "date", "amounts": ["spend"]}
    ),
    "dodge": Dataset("dodge-the-mud.csv.gz", ("2015-06-01", "2015-12-01"), "90D", {}, by_day=True),
    "retail": Dataset(
        "online-retail-invoices.csv.gz", ("2011-06-01",), "90D", {"amounts": ["spend"]}, by_day=True
    ),
}
LONG_WINDOWS = (
    ("social", "2013-07-04", "28D"),
    ("dodge", "2015-06-01", "90D"),
    ("dodge", "2015-12-01", "90D"),
    ("retail", "2011-06-01", "90D"),
    ("cdnow", "1997-03-15", "180D"),
    ("cdnow", "1997-10-01", "273D"),
)
YOUNG_WINDOWS = (
    ("social", "2013-07-04", "28D"),
    ("dodge", "2015-09-01", "28D"),
    ("dodge", "2016-03-01", "28D"),
)


def load(name: str, data: Path | str, **options: Any) -> Log:
    """The log `name` of DATASETS from the folder `data`; `options` go to `read_log`."""
    dataset = DATASETS[name]
    source: Any = Path(data) / dataset.file
    if dataset.by_day:
        source = pd.read_csv(source)
        source = source[source["spend"] > 0] if "spend" in source else source
        source["time"] = source["time"].str[:10]
    return read_log(source, **{**dataset.columns, **options})


def load_taxi(data: Path | str) -> dict[str, Log]:
    """Taxi's train, dev and test logs. As published, each sequence ends with its last event."""
    table = pd.read_csv(Path(data) / "taxi.csv.gz", dtype={"kind": str})
    log = read_log(table, player="taxi", time="hours", category="kind", observed_until="last_event")
    split = table.groupby("taxi")["split"].first()[log.players].to_numpy()
    return {name: log.select(split == name) for name in ("train", "dev", "test")}


def per_event(likelihood: pd.DataFrame) -> float:
    """The published Taxi figure, from a model's `log_likelihood` frame."""
    return float(likelihood.total.sum() / likelihood.events.sum())
