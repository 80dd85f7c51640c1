"""Whether chains agree, and the table of parameters."""

import jax
import numpy as np
import pandas as pd
from scipy import optimize

from gamedyn_jax.progression.inference.estimate import Estimate
from gamedyn_jax.progression.process.parameters import Parameters
from gamedyn_jax.progression.process.spec import Spec

MAX_R_HAT, MIN_ESS = 1.01, 400


@jax.jit
@jax.numpy_rank_promotion("allow")
def _diagnose(draws: jax.Array) -> tuple[jax.Array, jax.Array]:
    from blackjax.diagnostics import ess_bulk, rhat

    return rhat(draws), ess_bulk(draws)


def mixing(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rank-normalised split R-hat and bulk ESS of `(chains, draws, quantities)`."""
    r_hat, size = (np.array(part, float, ndmin=1) for part in _diagnose(draws))
    return np.nan_to_num(r_hat, nan=np.inf, posinf=np.inf), np.nan_to_num(size)


def permuted(parameters: Parameters, order: np.ndarray, spec: Spec) -> Parameters:
    """Parameters with their classes rearranged; `order` has their leading axes."""
    moved = jax.tree.map(
        lambda value: np.take_along_axis(value, np.broadcast_to(order, value.shape), -1),
        parameters.by_class(spec),
    )
    return parameters._replace(**moved)


def class_order(parameters: Parameters, spec: Spec) -> np.ndarray:
    """The arrangement by falling variance within each kind of expectation, or by rising skill."""
    if spec.attempts:
        return np.argsort(parameters.skill, kind="stable")
    order, kinds = np.arange(spec.classes), np.array(spec.expectations)
    for kind in set(spec.expectations):
        own = np.flatnonzero(kinds == kind)
        order[own] = own[np.argsort(-parameters.variance[own], kind="stable")]
    return order


def relabelled(draws: Parameters, reference: Parameters, spec: Spec) -> Parameters:
    """Each draw with its classes in the order that best matches `reference`."""

    def features(parameters: Parameters) -> np.ndarray:
        fields = parameters.by_class(spec).items()
        return np.stack([np.log(v) if name == "variance" else v for name, v in fields], axis=-1)

    if spec.classes == 1:
        return draws
    found, anchor = features(draws), features(reference)
    flat = found.reshape(-1, *anchor.shape)
    # Distances are in units of the spread within one chain, and no one parameter decides.
    scale = np.median(found.std(axis=1), axis=(0, 1)) + 1e-9
    cost = np.log1p(((flat[:, None] - anchor[None, :, None]) / scale) ** 2 / 9).sum(-1)
    kinds = np.array(spec.expectations)
    cost += 1e9 * (kinds[:, None] != kinds)
    order = np.stack([optimize.linear_sum_assignment(matrix)[1] for matrix in cost])
    return permuted(draws, order.reshape(draws.share.shape), spec)


def labelled(parameters: Parameters, spec: Spec) -> tuple[list[tuple[str, object]], np.ndarray]:
    """The (parameter, class) of each quantity that `spec` uses, and those on the last axis."""
    labels: list[tuple[str, object]] = []
    columns = []
    for name in spec.names:
        used = np.flatnonzero(spec.biased) if name == "optimism" else np.arange(spec.classes)
        labels += [(name, int(index)) for index in used]
        columns.append(getattr(parameters, name)[..., used])
    for name in (*spec.common, *spec.by_level):
        if (value := getattr(parameters, name)) is not None:
            entries = spec.entries(name, parameters.steps)
            labels += [(name if entry is None else f"{name}[{entry}]", "all") for entry in entries]
            columns.append(value)
    return labels, np.concatenate(columns, axis=-1)


def parameter_mixing(draws: Parameters, spec: Spec) -> tuple[np.ndarray, np.ndarray]:
    """R-hat and ESS of each labelled quantity. A single class's share is exact."""
    values = labelled(draws, spec)[1]
    r_hat, size = mixing(values)
    if spec.classes == 1:
        r_hat[0], size[0] = 1.0, values[..., 0].size
    return r_hat, size


def parameter_table(estimate: Estimate) -> pd.DataFrame:
    """A row per parameter and class. Parameters given by player are averaged over the players."""
    spec = estimate.spec
    point = jax.tree.map(lambda value: np.atleast_2d(value).mean(0), estimate.parameters)
    labels, mean = labelled(point, spec)
    table = pd.DataFrame(labels, columns=["parameter", "class"])
    table = table.assign(mean=mean, sd=0.0, low=mean, high=mean, r_hat=np.nan, ess=np.nan)
    if estimate.draws is None or estimate.prior_sd is None:
        return table.assign(learned=np.nan)
    draws = labelled(estimate.draws, spec)[1].reshape(-1, len(labels)).astype(float)
    table["sd"] = draws.std(0)
    table["low"], table["high"] = np.quantile(draws, [0.05, 0.95], axis=0)
    if estimate.record.method == "mcmc":
        table["mean"] = draws.mean(0)
        table["r_hat"], table["ess"] = parameter_mixing(estimate.draws, spec)
    prior_sd = labelled(estimate.prior_sd, spec)[1]
    return table.assign(learned=(1 - (table["sd"] / prior_sd) ** 2).clip(lower=0))
