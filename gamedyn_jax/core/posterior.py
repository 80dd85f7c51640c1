"""Posteriors in the forms that other libraries take: BlackJAX's and ArviZ's."""

from collections.abc import Callable, Mapping, Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jax import Array

from gamedyn_jax.core.errors import InputError

if TYPE_CHECKING:
    import xarray

MAX_POINTWISE_TERMS = 500_000_000


class LogDensity(NamedTuple):
    """A posterior over a flat, unconstrained vector, as BlackJAX takes it.

    Attributes:
        logdensity: From a position to the log of prior times likelihood.
        position: A sound place to start.
        parameters: From a position to the model's parameters.
    """

    logdensity: Callable[[Array], Array]
    position: Array
    parameters: Callable[[Array], Any]


class Pointwise(NamedTuple):
    """A likelihood with one term per player.

    Attributes:
        players: Their ids.
        terms: From a chain's number and a draw's to the `(players,)` log-likelihoods.
        observed: One number that sums up each player's data, if there is one.
    """

    players: np.ndarray
    terms: Callable[[int, int], Any]
    observed: np.ndarray | None = None


def datatree(
    draws: Mapping[str, tuple[Sequence[str], Any]],
    coords: Mapping[str, Any],
    pointwise: Pointwise | None = None,
    attrs: Mapping[str, Any] | None = None,
) -> "xarray.DataTree":
    """The groups `posterior` and, from `pointwise`, `log_likelihood` and `observed_data`.

    `draws` gives each variable's dimensions after chain and draw, and its values.
    """
    import xarray

    chains, length = next(iter(draws.values()))[1].shape[:2]
    steps = {"chain": np.arange(chains), "draw": np.arange(length)}
    variables = {name: ((*steps, *dims), np.asarray(x)) for name, (dims, x) in draws.items()}
    groups = {"posterior": xarray.Dataset(variables, {**steps, **coords}, attrs)}
    if pointwise is not None:
        players = {"player": pointwise.players}
        if chains * length * len(pointwise.players) > MAX_POINTWISE_TERMS:
            raise InputError(
                f"That is over {MAX_POINTWISE_TERMS:,} pointwise terms. Pass a larger thin=."
            )
        first = np.asarray(pointwise.terms(0, 0))
        terms = np.empty((chains, length, len(first)), first.dtype)
        for chain, draw in np.ndindex(chains, length):
            terms[chain, draw] = pointwise.terms(chain, draw)
        groups["log_likelihood"] = xarray.Dataset(
            {"players": ((*steps, "player"), terms)}, steps | players
        )
        if pointwise.observed is not None:
            groups["observed_data"] = xarray.Dataset(
                {"players": ("player", pointwise.observed)}, players
            )
    return xarray.DataTree.from_dict(groups)


def for_arviz(tree: "xarray.DataTree") -> Any:
    """The tree in the form that the installed ArviZ, if any, reads."""
    if find_spec("arviz") is None:
        return tree
    import arviz

    return arviz.from_datatree(tree) if arviz.__version__.startswith("0.") else tree
