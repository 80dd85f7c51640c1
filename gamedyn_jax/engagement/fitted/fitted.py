"""What a fit leaves behind, and which effects it gives the players of any log."""

import zlib
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, Self

import jax
import numpy as np
import pandas as pd

from gamedyn_jax.core.errors import InputError
from gamedyn_jax.core.storage import Stored
from gamedyn_jax.engagement.data.log import Log
from gamedyn_jax.engagement.engine import player_effects
from gamedyn_jax.engagement.engine.replay import Engine
from gamedyn_jax.engagement.engine.scaling import Scaler, real
from gamedyn_jax.engagement.fitted import migrations
from gamedyn_jax.engagement.process.likelihood import Parameters
from gamedyn_jax.engagement.process.network.network import weight_shapes
from gamedyn_jax.engagement.process.schema import Player
from gamedyn_jax.engagement.process.spec import Spec

_ARRAYS = ("trained_until", "effects", "prior", "wander")


@dataclass(frozen=True, eq=False)
class Fitted:
    """The network, the training players' effects, and how far the population strays from both."""

    engine: Engine
    players: np.ndarray
    """The training players' ids, as text."""
    trained_until: np.ndarray
    effects: np.ndarray
    """(behaviours, players)"""
    prior: np.ndarray
    """(behaviours,) standard deviations of the effects."""
    wander: np.ndarray
    """(2, quantities): that of activities, then that of each mark per activity."""

    @cached_property
    def _index(self) -> pd.Index:
        return pd.Index(self.players)

    @cached_property
    def fingerprint(self) -> str:
        """Tells this network from any other."""
        leaves = jax.tree.leaves(self.engine.weights)
        flat = np.concatenate([np.ravel(leaf) for leaf in leaves], dtype="f4")
        return f"{zlib.crc32(flat.tobytes()):08x}"

    def places(self, log: Log) -> np.ndarray:
        """Each of the log's players' place among the training players, or -1."""
        return self._index.get_indexer(log.players.astype(str))

    def saw_beyond(self, places: np.ndarray, time: np.ndarray | float) -> np.ndarray:
        """Whether the training of the players at `places` went on after `time`."""
        return np.nextafter(self.trained_until[places], -np.inf) > time

    def typical(self) -> np.ndarray:
        """The effects of a player of whom nothing is known: the prior mean, or the median."""
        if self.engine.spec.player_effects == "free":
            return np.median(self.effects, axis=1)
        return np.zeros(len(self.effects), real())

    def effects_for(self, log: Log, known_until: float | None) -> np.ndarray:
        """(behaviours, players) effects that rest on nothing after `known_until`.

        Training players keep their fitted effects if their training ended by then. The others'
        are inferred from their activities before it, except that free effects give newcomers the
        median. With None, training players keep theirs and the others are typical.
        """
        places = self.places(log)
        trained = places >= 0
        effects = np.where(trained, self.effects[:, places], self.typical()[:, None])
        if known_until is None:
            return effects
        too_late = trained & self.saw_beyond(places, np.minimum(known_until, log.until))
        effects[:, too_late] = self.typical()[:, None]
        wanted = too_late | (~trained & (self.engine.spec.player_effects == "shrunk"))
        if wanted.any() and len(past := log.select(wanted).cut(min(known_until, log.end))):
            inferred = player_effects.infer(self.engine, past, self.prior)[0]
            effects[:, pd.Index(log.players).get_indexer(past.players)] = inferred
        return effects

    def cast(self, log: Log, known_until: float | None) -> Player:
        """The log's players as the network takes them."""
        self.engine.scaler.check(log)
        return Player(self.engine.scaler.traits(log), self.effects_for(log, known_until))

    def with_parameters(self, parameters: Parameters) -> Self:
        """The same fit with other weights and effects, of the same shapes."""
        weights, by_name = jax.tree.map(lambda x: np.asarray(x, real()), parameters)
        effects = np.stack([by_name[name] for name in self.engine.schema.behaviours])
        shapes = [
            jax.tree.map(np.shape, x)
            for x in ((weights, effects), (self.engine.weights, self.effects))
        ]
        if shapes[0] != shapes[1]:
            raise InputError("These parameters are not shaped like `model.parameters`.")
        return replace(self, engine=self.engine._replace(weights=weights), effects=effects)

    def stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Settings and arrays for a model file."""
        spec, scaler, weights = self.engine
        settings = {
            "spec": asdict(spec),
            "scaler": scaler.to_settings(),
            "players": self.players.tolist(),
        }
        arrays = {name: getattr(self, name) for name in _ARRAYS}
        return settings, arrays | storage_names(weights)

    @classmethod
    def restore(cls, stored: Stored) -> Self:
        """The inverse of `stored`, in this release or an earlier one."""
        settings, arrays = migrations.model(stored)
        spec, scaler = Spec(**settings["spec"]), Scaler.from_settings(settings["scaler"])
        weights = from_storage_names(weight_shapes(spec, scaler.schema), arrays)
        own = {name: arrays[name] for name in _ARRAYS} | {
            "effects": arrays["effects"].astype(real())
        }
        players = np.array(settings["players"], str)
        return cls(Engine(spec, scaler, weights), players, **own)


def _name(path: tuple[Any, ...]) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def storage_names(tree: Any) -> dict[str, np.ndarray]:
    """A tree's arrays by dotted path."""
    return {_name(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


def from_storage_names(like: Any, arrays: dict[str, np.ndarray]) -> Any:
    """The tree with the structure of `like`, from `storage_names`."""
    return jax.tree.map_with_path(lambda path, _: arrays[_name(path)].astype(real()), like)
