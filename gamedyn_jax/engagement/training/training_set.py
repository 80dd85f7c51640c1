"""The players of a fit, each of whom is in the log of exactly one host."""

from dataclasses import replace

import numpy as np
import pandas as pd

from gamedyn_jax.core import devices
from gamedyn_jax.core.columns import label_order
from gamedyn_jax.core.errors import InputError
from gamedyn_jax.core.sharding import Workers
from gamedyn_jax.engagement.data.log import Log
from gamedyn_jax.engagement.data.resolution import id_hashes
from gamedyn_jax.engagement.engine import packing

_SAMPLE_ACTIVITIES = 2_000_000


class TrainingSet:
    """This host's `log`, every host's `players`, and a `sample` of them that all hosts hold."""

    def __init__(self, log: Log, workers: Workers) -> None:
        self.log, self.workers = log, workers
        self.sample = pooled(log, workers)
        self.activities = int(workers.total(len(log)))
        self.players = np.concatenate(workers.gather(log.players))
        if workers.spans_hosts:
            self.players = self.players[label_order(self.players)]
        self._index = pd.Index(self.players)
        if self._index.has_duplicates:
            raise InputError(
                f"Player {self._index[self._index.duplicated()][0]} is in the logs of several "
                "hosts. Give each host the whole history of its own players, and no others."
            )

    def numbers(self, log: Log) -> np.ndarray:
        """The places of a log's players in `players`."""
        return self._index.get_indexer(log.players).astype(np.int32)

    def table(self, log: Log, values: np.ndarray) -> np.ndarray:
        """(..., players): each host's `values` for the players of its `log`, and else zero."""
        table = np.zeros((*values.shape[:-1], len(self.players)), values.dtype)
        for numbers, theirs in self.workers.gather((self.numbers(log), values)):
            table[..., numbers] = theirs
        return table


def without(log: Log, others: Log) -> Log:
    """The log less the players of `others`."""
    return log.select(~pd.Index(log.players).isin(others.players))


def pooled(log: Log, workers: Workers) -> Log:
    """All hosts' players, or a share of them that does not depend on which host has whom."""
    share = _SAMPLE_ACTIVITIES / workers.total(len(log))
    if share < 1:
        draws = id_hashes(log.players) / 2.0**64
        log = log.select(draws <= max(share, min(workers.gather(draws.min()))))
    return _joined(workers.gather(log)) if workers.spans_hosts else log


def _structure(log: Log) -> tuple[object, ...]:
    absent = (log.duration is None, log.installed is None)
    columns = (*absent, *log.counts, *log.amounts, log.category_name, *log.attributes)
    return replace(log.clock, tick=0), log.players.dtype.kind, log.calendar is None, columns


def _joined(logs: list[Log]) -> Log:
    """The log that would have been read from all the hosts' tables at once."""
    if len(set(map(_structure, logs))) > 1:
        raise InputError(
            "The hosts' logs differ in their columns, clocks or type of id. "
            "Read them all with the same arguments."
        )
    labels = np.array(list({label for log in logs for label in log.labels}), object)
    labels = pd.Index(labels[label_order(labels)])

    def arrays(log: Log) -> dict[str, object]:
        names = (*packing.BY_ACTIVITY, "players", "until", "installed")
        own = {name: getattr(log, name) for name in names}
        if log.category is not None:
            own["category"] = np.append(labels.get_indexer(list(log.labels)), -1)[log.category]
        return own

    joined = replace(logs[0], **devices.join([arrays(log) for log in logs]))
    order, sizes = label_order(joined.players), np.hstack([np.diff(log.offsets) for log in logs])
    rows = np.argsort(np.repeat(np.argsort(order), sizes), kind="stable")
    attributes = pd.concat([log.attributes for log in logs], ignore_index=True)
    return replace(
        packing.with_activities(joined, rows, np.append(0, np.cumsum(sizes[order]))),
        players=joined.players[order],
        until=joined.until[order],
        installed=None if joined.installed is None else joined.installed[order],
        labels=tuple(labels),
        clock=min((log.clock for log in logs), key=lambda clock: clock.tick),
        attributes=attributes.iloc[order].reset_index(drop=True),
        attributes_since={},
        outcomes=None,
        ledger=None,
    )
