"""A posterior as the xarray tree that ArviZ reads."""

from typing import TYPE_CHECKING

import jax
import numpy as np

from gamedyn_jax.core.errors import InputError
from gamedyn_jax.core.posterior import Pointwise, datatree
from gamedyn_jax.progression.data.packing import evidence
from gamedyn_jax.progression.data.panel import Panel
from gamedyn_jax.progression.inference.bayes import log_likelihood
from gamedyn_jax.progression.inference.estimate import Estimate

if TYPE_CHECKING:
    import xarray


def to_datatree(estimate: Estimate, panel: Panel | None, thin: int) -> "xarray.DataTree":
    """Groups `posterior` and, given a panel, `log_likelihood` and `observed_data`."""
    if estimate.draws is None or estimate.record.method != "mcmc":
        raise InputError('Only a posterior can be exported. Fit with method="mcmc".')
    spec, draws = estimate.spec, jax.tree.map(lambda value: value[:, ::thin], estimate.draws)
    coords, variables = {"class": np.arange(spec.classes)}, {}
    for name, value in draws.present().items():
        if name in spec.names:
            if name != "share" or spec.classes > 1:
                variables[name] = ["class"], value
        elif (entries := spec.entries(name, draws.steps)) != [None]:
            axis = "level" if name in spec.by_level else "from_level" if spec.attempts else "effort"
            coords[axis], variables[name] = np.array(entries), ([axis], value)
        else:
            variables[name] = [], value[..., 0]
    pointwise = None
    if panel is not None:
        panel, modelled = estimate.read(panel), evidence(panel, spec) > 0

        def terms(chain: int, draw: int) -> np.ndarray:
            parameters = jax.tree.map(lambda value: value[chain, draw], draws)
            return np.asarray(log_likelihood(parameters, panel, spec.coarse))[modelled]

        pointwise = Pointwise(panel.players[modelled], terms, panel.completed[modelled])
    return datatree(variables, coords, pointwise, {"converged": int(not estimate.record.problem)})
