"""Players' states: all that a forecast needs of their history."""

import os
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple, Self, get_type_hints

import numpy as np
import pandas as pd

from gamedyn_jax.core import storage
from gamedyn_jax.core.display import as_text
from gamedyn_jax.engagement.data.clock import Clock
from gamedyn_jax.engagement.data.outside_events import Calendar
from gamedyn_jax.engagement.engine.counting import Belief
from gamedyn_jax.engagement.engine.packing import Position
from gamedyn_jax.engagement.engine.scaling import Profile
from gamedyn_jax.engagement.fitted import migrations
from gamedyn_jax.engagement.fitted.fitted import storage_names
from gamedyn_jax.engagement.process.network.network import Memory
from gamedyn_jax.engagement.process.schema import Player

RECENT = 7
"""`Past.recent` loses a factor of e in so many periods."""


class Past(NamedTuple):
    """What players have done so far."""

    last: np.ndarray
    """When the latest activity started."""
    totals: np.ndarray
    """(quantities, players): activities, then each mark over the finished ones."""
    recent: np.ndarray
    """Activities, weighted by how long before `State.until` they started."""


_RECORDS = {
    "memory": Memory,
    "player": Player,
    "position": Position,
    "past": Past,
    "belief": Belief,
}
_ARRAYS = (*_RECORDS, "until", "running", "seen")


def _record(kind: Any, name: str, arrays: dict[str, np.ndarray]) -> Any:
    """The array that `storage_names` gave `name`, the named tuple of those under it, or None."""
    if not any(key.startswith(f"{name}.") for key in arrays):
        return arrays.get(name)
    return kind(*(_record(own, f"{name}.{f}", arrays) for f, own in get_type_hints(kind).items()))


@dataclass(frozen=True, eq=False, repr=False)
class State:
    """Every player's memory at the end of their observation. Players are on the last axes.

    The memory of a player whose session is still running stops at that session's start.
    """

    players: np.ndarray
    memory: Memory
    player: Player
    position: Position
    past: Past
    belief: Belief | None
    """None for a model without hidden levels."""
    profile: Profile
    until: np.ndarray
    running: np.ndarray
    """When the running session started, or NaN."""
    seen: np.ndarray | None
    """Each activity's checksum, sorted, by which `update` tells late rows from old ones."""
    returns: pd.Series
    """As from `Periods.returns`."""
    clock: Clock
    calendar: Calendar | None
    network: str
    """A fingerprint of the network that the memories belong to."""
    outcomes: pd.DataFrame | None = None
    """`Log.outcomes` of the running sessions, which the next day's rows may not repeat."""

    @property
    def attributes(self) -> pd.DataFrame:
        """The players' attributes, as they were when each was first taken in."""
        return self.profile.attributes

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the state to one file, for `gamedyn_jax.load`.

        It holds ids, attributes and each player's totals, but no list of events.
        """
        arrays = storage_names({name: getattr(self, name) for name in _ARRAYS})
        arrays |= {"first": self.profile.first, "installed": self.profile.installed}
        arrays["returns"] = np.array([self.returns.index, self.returns], np.int64)
        settings = {"players": self.players, "clock": asdict(self.clock), "network": self.network}
        labels: dict[str, Any] = {}
        for name, column in self.attributes.items():
            text = not pd.api.types.is_numeric_dtype(column)
            values, names = pd.factorize(column.astype(object), sort=True) if text else (column, ())
            labels[str(name)] = list(names) if text else None
            arrays[f"attributes.{name}"] = np.asarray(values)
        if self.outcomes is not None:
            settings["outcomes"] = self.outcomes.to_dict("split")
        if self.calendar is not None:
            settings["calendar"], events = self.calendar.stored()
            arrays |= events
        storage.write_model(path, "engagement-state", settings | {"attributes": labels}, arrays)

    @classmethod
    def restore(cls, stored: storage.Stored) -> Self:
        """The state that `save` wrote, in this release or an earlier one."""
        settings, arrays = migrations.state(stored)
        attributes = pd.DataFrame(index=range(len(settings["players"])))
        for name, labels in settings["attributes"].items():
            values = arrays[f"attributes.{name}"]
            attributes[name] = (
                values if labels is None else np.array([*labels, None], object)[values]
            )
        events = settings.get("calendar")
        return cls(
            players=pd.Index(settings["players"]).to_numpy(),
            profile=Profile(arrays["first"], arrays["installed"], attributes),
            returns=pd.Series(arrays["returns"][1], arrays["returns"][0]),
            clock=Clock(**settings["clock"]),
            calendar=Calendar.restore(events, arrays) if events else None,
            network=settings["network"],
            outcomes=pd.DataFrame(**settings["outcomes"]) if "outcomes" in settings else None,
            **{name: _record(_RECORDS.get(name), name, arrays) for name in _ARRAYS},
        )

    def __repr__(self) -> str:
        until = self.clock.show(float(self.until.max()))
        return as_text("State", {"players": len(self.players), "until": until})
