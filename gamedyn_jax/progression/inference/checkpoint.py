"""A long fit's clock, and the file that lets it resume."""

import json
import os
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np

from gamedyn_jax.core.errors import InputError
from gamedyn_jax.core.sharding import ALONE, Workers
from gamedyn_jax.core.storage import read_model, write_model

KIND = "progression-checkpoint"
SECONDS_BETWEEN_WRITES = 20


class Checkpoint:
    """The named stages of one fit, each a tree of arrays; kept on disk if there is a path.

    Args:
        identity: What the stages depend on. A file written under another identity is refused.
        team: Where it spans hosts, all hosts follow the first one's clock.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | None,
        identity: dict[str, Any],
        workers: Workers = ALONE,
    ) -> None:
        self.path, self.identity, self.workers = path, json.loads(json.dumps(identity)), workers
        self.began, self.written = time.monotonic(), 0.0
        self.stages: dict[str, list] = {}
        if path is not None and Path(path).expanduser().exists():
            self._read(path)
        self.write()

    def _read(self, path: str | os.PathLike[str]) -> None:
        kind, settings, arrays, _ = read_model(path)
        if kind != KIND:
            raise InputError(f"{path} is not a progression checkpoint. Give another path.")
        differing = [key for key, value in self.identity.items() if settings.get(key) != value]
        if differing:
            raise InputError(
                f"{path} is the checkpoint of a fit with other {', '.join(differing)}. "
                "Repeat that call, or give another path."
            )
        for name in sorted(arrays):
            self.stages.setdefault(name.partition(".")[0], []).append(arrays[name])

    def restart_clock(self) -> None:
        """Count time from now."""
        self.began, self.written = time.monotonic(), -SECONDS_BETWEEN_WRITES

    def elapsed(self) -> float:
        """Seconds on the clock."""
        return float(self.workers.agreed(np.float32(time.monotonic() - self.began)))

    def recall(self, stage: str, blank: Any) -> Any:
        """The stage as last kept, in the structure of `blank`; or `blank` itself."""
        if stage not in self.stages:
            return blank
        return jax.tree.unflatten(jax.tree.structure(blank), self.stages[stage])

    def keep(self, stage: str, tree: Any) -> None:
        """Remember a stage, and write the file if that is due."""
        self.stages[stage] = jax.tree.leaves(tree)
        if self.path is not None and self.elapsed() > self.written + SECONDS_BETWEEN_WRITES:
            self.write()
            self.written = self.elapsed()

    def write(self) -> None:
        """Write all stages now."""
        if self.path is not None:
            arrays = {
                f"{stage}.{index:04}": np.asarray(leaf)
                for stage, leaves in self.stages.items()
                for index, leaf in enumerate(leaves)
            }
            write_model(self.path, KIND, self.identity, arrays)
