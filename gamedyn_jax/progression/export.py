"""A posterior as the xarray tree that ArviZ reads."""

from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from gamedyn_jax.core.errors import InputError
from gamedyn_jax.progression.bayes import log_likelihood
from gamedyn_jax.progression.estimate import Estimate
from gamedyn_jax.progression.packing import decision_counts
from gamedyn_jax.progression.panel import Panel

if TYPE_CHECKING:
    import xarray

MAX_POINTWISE_TERMS = 500_000_000


def to_datatree(estimate: Estimate, panel: Panel | None, thin: int) -> "xarray.DataTree":
    """Groups `posterior` and, given a panel, `log_likelihood` and `observed_data`."""
    import xarray

    if estimate.draws is None or estimate.record.method != "mcmc":
        raise InputError('Only a posterior can be exported. Fit with method="mcmc".')
    spec = estimate.spec
    draws = jax.tree.map(lambda value: value[:, ::thin], estimate.draws)
    chains, length = draws.share.shape[:2]
    coords = {"chain": np.arange(chains), "draw": np.arange(length)}
    posterior = xarray.Dataset(coords=coords | {"class": np.arange(spec.classes)})
    for name, value in draws.present().items():
        posterior[name] = ("chain", "draw", "level" if name == "level_effects" else "class"), value
    if draws.level_effects is not None:
        posterior["level"] = spec.warmup + 1 + np.arange(draws.level_effects.shape[-1])
    if spec.classes == 1:
        posterior = posterior.drop_vars("share")
    posterior.attrs = {"converged": int(not estimate.record.problem)}
    groups = {"posterior": posterior}
    if panel is not None:
        points = estimate.points_for(panel)
        modelled = decision_counts(panel, spec) > 0
        if chains * length * modelled.sum() > MAX_POINTWISE_TERMS:
            raise InputError(
                f"That is over {MAX_POINTWISE_TERMS:,} pointwise terms. Pass a larger thin=."
            )
        terms = np.empty((chains, length, modelled.sum()), draws.share.dtype)
        for index in np.ndindex(chains, length):
            draw = jax.tree.map(lambda value, index=index: value[index], draws)
            terms[index] = np.asarray(log_likelihood(draw, panel, spec, points))[modelled]
        players = {"player": panel.players[modelled]}
        groups["log_likelihood"] = xarray.Dataset(
            {"players": (("chain", "draw", "player"), terms)}, coords | players
        )
        groups["observed_data"] = xarray.Dataset(
            {"players": ("player", panel.completed[modelled])}, players
        )
    return xarray.DataTree.from_dict(groups)


def for_arviz(tree: "xarray.DataTree") -> Any:
    """The tree in the form that the installed ArviZ, if any, reads."""
    if find_spec("arviz") is None:
        return tree
    import arviz

    return arviz.from_datatree(tree) if arviz.__version__.startswith("0.") else tree
