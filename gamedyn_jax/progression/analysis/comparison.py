"""Which of several fitted models explains a panel best (Tables 2 and 3)."""

from collections.abc import Mapping

import jax
import numpy as np
import pandas as pd
from scipy import special

from gamedyn_jax.core.errors import InputError
from gamedyn_jax.progression.data.packing import evidence
from gamedyn_jax.progression.data.panel import Panel
from gamedyn_jax.progression.inference.bayes import log_likelihood
from gamedyn_jax.progression.inference.estimate import Estimate, fingerprint
from gamedyn_jax.progression.inference.priors import layout
from gamedyn_jax.progression.process.parameters import Parameters
from gamedyn_jax.progression.process.spec import Spec

# Pareto smoothing is unreliable for a player whose tail index is above this.
MAX_PARETO_K = 0.7


def pointwise(estimate: Estimate, panel: Panel) -> tuple[np.ndarray, np.ndarray]:
    """Each player's log-likelihood at the mode, and `(draws, players)` under the posterior."""
    panel = estimate.read(panel)

    def terms(parameters: Parameters, spec: Spec = estimate.spec.coarse) -> np.ndarray:
        return np.asarray(log_likelihood(parameters, panel, spec), float)

    at_mode = terms(estimate.parameters, estimate.spec)
    count = max(estimate.coarse().affordable_draws(panel, 1000, budget=1e9), 50)
    departures = estimate.deviations(terms, count)
    if estimate.record.method == "map":
        # The delta method keeps the linear term. The quadratic one averages half its variance.
        departures -= departures.var(0) / 2
    return at_mode, at_mode + departures


def leave_one_out(terms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each player's predictive log density given the others, by PSIS, and its Pareto k."""
    from blackjax.diagnostics import psis_weights

    if len(terms) == 1:
        return terms[0], np.zeros(terms.shape[1])
    ratios = np.resize((terms.min(0) - terms).T, (-(-terms.shape[1] // 512), 512, len(terms)))
    found = jax.device_get([_each_player(psis_weights, batch) for batch in ratios])
    weights, tails = (np.concatenate(part)[: terms.shape[1]] for part in zip(*found, strict=True))
    weights = special.log_softmax(weights.T.astype(float), axis=0)
    return special.logsumexp(weights + terms, axis=0), tails


_each_player = jax.jit(lambda function, rows: jax.vmap(function)(rows), static_argnums=0)


def compare(models: Mapping[str, Estimate], panel: Panel) -> pd.DataFrame:
    """A row per model, best first by PSIS-LOO over players.

    `dic`, `waic` and `loo` are deviances, so lower is better; `difference` is `loo` less the best
    model's, with its paired error. `log_evidence`, the log marginal likelihood, is known only on
    the panel that a model was fitted to. `high_k` counts players whose `loo` is unreliable.
    """
    if not isinstance(models, Mapping) or not models:
        raise InputError('Give the models as a dictionary, such as {"two classes": model}.')
    if not all(isinstance(model, Estimate) for model in models.values()):
        raise InputError("compare takes progression models, as `fit` returns them.")
    if len({model.spec.warmup for model in models.values()}) > 1:
        raise InputError(
            "Models with different warm-ups, or of attempts and of completed levels, explain "
            "different data. Use one warmup, and one kind."
        )
    rows, held_out = [], []
    for name, model in models.items():
        modelled = evidence(panel, model.spec) > 0
        at_mode, terms = (part[..., modelled] for part in pointwise(model, panel))
        waic = -2 * (special.logsumexp(terms, axis=0) - np.log(len(terms)) - terms.var(0))
        loo, tails = leave_one_out(terms)
        effective = 2 * (at_mode - terms.mean(0))
        row = {"model": name, "parameters": _size(model, panel), "log_likelihood": at_mode.sum()}
        for key, values in {
            "dic": 2 * (effective - at_mode),
            "waic": waic,
            "loo": -2 * loo,
        }.items():
            row |= {key: values.sum(), f"{key}_error": _error(values)}
        own = model.record.fingerprint == fingerprint(panel, model.spec)
        row["log_evidence"] = model.record.log_evidence if own else np.nan
        row["high_k"] = int((~(tails <= MAX_PARETO_K)).sum())
        rows.append(row | {"method": model.record.method, "converged": not model.record.problem})
        held_out.append(-2 * loo)
    differences = np.stack(held_out) - min(held_out, key=np.sum)
    table = pd.DataFrame(rows)
    table.insert(9, "difference", differences.sum(1))
    table.insert(10, "difference_error", [_error(row) for row in differences])
    return table.sort_values("loo", kind="stable", ignore_index=True)


def _size(model: Estimate, panel: Panel) -> int:
    return max(
        place.stop for place in layout(model.spec, panel.levels - model.spec.warmup).values()
    )


def _error(terms: np.ndarray) -> float:
    """The standard error of a sum over players."""
    return float(np.sqrt(len(terms)) * terms.std())
