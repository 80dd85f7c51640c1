"""The file that lets a long fit resume."""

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

SECONDS_BETWEEN_WRITES = 10.0


class Checkpoint:
    """The named stages of one fit, each a tree of arrays; kept on disk if there is a path.

    Where `workers` span hosts, all make the same calls, and only the first host has the file.

    Args:
        wing: Whose fit it is: "engagement" or "progression".
        identity: What the stages depend on, as JSON-ready values by names that a user knows.
            A file written under another identity, on any host, is refused.

    Attributes:
        notes: JSON-ready values that are written, and read back, with the stages.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | None,
        wing: str,
        identity: dict[str, Any],
        workers: Workers = ALONE,
    ) -> None:
        self.path, self.wing, self.workers = path, wing, workers
        self.notes: dict[str, Any] = {}
        self._stages: dict[str, list] = {}
        self._first = not workers.spans_hosts or jax.process_index() == 0
        if path is not None:
            hosts = json.loads(json.dumps(workers.gather(identity)))
            self._identity = {name: [host[name] for host in hosts] for name in identity}
            found = workers.gather(self._open(path) if self._first else None)[0]
            if isinstance(found, str):
                raise InputError(found)
            self.notes, self._stages = found
        self._written = -np.inf

    def _open(self, path: str | os.PathLike[str]) -> tuple[dict, dict] | str:
        """The notes and stages so far, or why the file cannot be used, for all hosts to hear."""
        try:
            if not Path(path).expanduser().exists():
                self.write()  # A path that cannot be written is refused before the work starts.
                return {}, {}
            kind, settings, arrays, _ = read_model(path)
        except InputError as error:
            return str(error)
        if kind != f"{self.wing}-checkpoint" or "notes" not in settings:
            return (
                f"{path} is not a checkpoint of this release's {self.wing}.fit. Give another path."
            )
        stored = settings["identity"]
        if differing := [name for name, own in self._identity.items() if stored.get(name) != own]:
            return (
                f"{path} is the checkpoint of a fit with other {', '.join(differing)}. "
                "Repeat that call, give another path, or delete the file to start again."
            )
        stages: dict[str, list] = {}
        for name in sorted(arrays):
            stages.setdefault(name.rpartition(".")[0], []).append(arrays[name])
        return settings["notes"], stages

    def recall(self, stage: str, blank: Any) -> Any:
        """The stage as last kept, in the structure of `blank`; or `blank` itself."""
        if stage not in self._stages:
            return blank
        return jax.tree.unflatten(jax.tree.structure(blank), self._stages[stage])

    def due(self) -> bool:
        """Whether `keep` would write now. Ask first where a stage is costly to collect."""
        waited = time.monotonic() - self._written >= SECONDS_BETWEEN_WRITES
        return self.path is not None and bool(self.workers.agreed(waited))

    def keep(self, stage: str, tree: Any) -> None:
        """Remember a stage, and write the file if that is due."""
        self._stages[stage] = jax.tree.leaves(tree)
        if self.due():
            self.write()

    def write(self) -> None:
        """Write the notes and all stages now."""
        if self.path is not None and self._first:
            arrays = {
                f"{stage}.{index:05}": np.asarray(leaf)
                for stage, leaves in self._stages.items()
                for index, leaf in enumerate(leaves)
            }
            settings = {"identity": self._identity, "notes": self.notes}
            write_model(self.path, f"{self.wing}-checkpoint", settings, arrays)
        self._written = time.monotonic()
