"""The likelihood as a part of NumPyro models: player effects alone, or the whole network."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from jax import Array
from jax.flatten_util import ravel_pytree
from numpyro.infer import MCMC, NUTS, init_to_mean, init_to_value
from numpyro.infer.autoguide import AutoNormal
from numpyro.infer.util import constrain_fn, potential_energy

from gamedyn_jax.core.errors import InputError
from gamedyn_jax.core.limits import check_count
from gamedyn_jax.core.posterior import LogDensity, Pointwise, datatree, for_arviz
from gamedyn_jax.engagement.data.log import Log
from gamedyn_jax.engagement.model import Model
from gamedyn_jax.engagement.process.likelihood import Packed, Parameters, log_likelihood
from gamedyn_jax.engagement.process.spec import Spec

if TYPE_CHECKING:
    import xarray

Priors = Mapping[str, dist.Distribution]
_DIMENSIONS = {
    "effect_mean": ("behaviour",),
    "effect_slope": ("behaviour", "covariate"),
    "effect_scale": ("behaviour",),
    "effect_raw": ("behaviour", "player"),
    "effects": ("behaviour", "player"),
}


def observe(name: str, parameters: Parameters, data: Packed, spec: Spec) -> None:
    """Condition a NumPyro model on a packed log, at a site with one term per player."""
    numpyro.factor(name, log_likelihood(parameters, data, spec))


def _replaced(defaults: Priors, priors: Priors | None, shapes: Mapping[str, tuple]) -> Priors:
    """The priors of the sites in `shapes`, each made one event of its site's shape."""
    if unknown := sorted((priors or {}).keys() - shapes.keys()):
        raise InputError(f"There is no site {unknown[0]!r}. Give priors for {', '.join(shapes)}.")
    chosen = {}
    for name, shape in shapes.items():
        prior = {**defaults, **(priors or {})}[name]
        try:
            chosen[name] = prior.expand(shape[: len(shape) - prior.event_dim]).to_event()
        except (AttributeError, ValueError):
            chosen[name] = None
        if chosen[name] is None or chosen[name].event_shape != shape:
            raise InputError(
                f"The prior of {name} must be a NumPyro distribution that broadcasts to {shape}."
            )
    return chosen


def _by_player(covariates: Any, players: np.ndarray) -> pd.DataFrame:
    """Covariates as finite numbers, in the order of `players`."""
    frame = pd.DataFrame(covariates)
    if "player" in frame:
        frame = frame.set_index("player").rename(index=str)
        if frame.index.has_duplicates:
            raise InputError("The covariates name a player twice. Give one row for each player.")
        frame = frame.reindex(players.astype(str))
    elif len(frame) != len(players):
        raise InputError(
            f"Give covariates for the {len(players):,} players, in the order of `log.players` "
            "or with a `player` column."
        )
    numbers = frame.apply(pd.to_numeric, errors="coerce").astype(float)
    for row, column in np.argwhere(~np.isfinite(numbers.to_numpy()))[:1]:
        raise InputError(
            f"The covariate {frame.columns[column]!r} of player {str(players[row])!r} is missing "
            "or not a number. Give every player a number; `pandas.get_dummies` encodes labels."
        )
    return numbers


def _to_mean(site: dict[str, Any]) -> Any:
    """`init_to_mean`, whose own draws break the user's setting where rank promotion is an error."""
    with jax.numpy_rank_promotion("allow"):
        return init_to_mean(site)


class _CentredNUTS(NUTS):
    """Samples `centred`, but shows ArviZ the `model` that has the true log-likelihoods."""

    def __init__(self, model: Callable, centred: Callable, **options: Any) -> None:
        super().__init__(centred, **options)
        self._shown = model

    @property
    def model(self) -> Callable:
        return self._shown


class EffectsModel:
    """A NumPyro model of player effects, with the network fixed. Its observed site is "players".

        effects ~ Normal(effect_mean + effect_slope @ covariates, effect_scale)

    With hidden levels, an effect on "time" multiplies the player's activities. Any other shifts a
    logit given all that the network has learnt from the player's history. For the total effect of
    a treatment on those, fit the model with `Spec.memoryless()`.

    Args:
        behaviours: Those to model, by default all. The others keep their fitted effects.
        covariates: Columns of numbers, in the order of `log.players` or with a `player` column.
        priors: Replacements by site. `effect_mean` and `effect_slope` are Normal(0, 1), and
            `effect_scale` is HalfNormal(1).
        since: Score only what happens from this time on.
    """

    def __init__(
        self,
        model: Model,
        log: Log,
        behaviours: Sequence[str] | None = None,
        covariates: Any = None,
        priors: Priors | None = None,
        since: Any = None,
    ) -> None:
        model.fitted.engine.scaler.check(log)
        known = list(model.fitted.engine.schema.behaviours)
        names = known if behaviours is None else np.atleast_1d(np.array(behaviours)).tolist()
        if not names or len(set(names) & set(known)) < len(names):
            raise InputError(f"Choose different behaviours from {known}, not {names}.")
        self.behaviours, self.coords = names, {"behaviour": names, "player": log.players}
        self.covariates = None if covariates is None else _by_player(covariates, log.players)
        if self.covariates is not None:
            self.coords["covariate"] = list(self.covariates)
        defaults = {"effect_mean": dist.Normal(), "effect_scale": dist.HalfNormal()}
        defaults |= {} if covariates is None else {"effect_slope": dist.Normal()}
        shapes = {site: tuple(len(self.coords[x]) for x in _DIMENSIONS[site]) for site in defaults}
        self.priors = _replaced(defaults, priors, shapes)
        self.likelihood = model.player_likelihood(log, since)
        rows = [known.index(name) for name in names]
        self._spread = model.fitted.prior[rows, None]
        self._information = self.likelihood.curvatures()[rows]
        # Effects that the data fixes are sampled as they are, and the others as standard scores.
        self._centring = 1 - 1 / (1 + self._spread**2 * self._information)

    def _named(self, effects: Any) -> dict[str, Array]:
        return {name: effects[row] for row, name in enumerate(self.behaviours)}

    def sample(self) -> dict[str, Array]:
        """Inside a NumPyro model, sample each behaviour's (players,) effects."""
        sites = {name: numpyro.sample(name, prior) for name, prior in self.priors.items()}
        mean, scale = sites["effect_mean"][:, None], sites["effect_scale"][:, None]
        if self.covariates is not None:
            columns = self.covariates.to_numpy().T
            mean = mean + jnp.matmul(sites["effect_slope"], columns, precision="highest")
        centre, width = self._centring * mean, jnp.exp(self._centring * jnp.log(scale))
        raw = numpyro.sample("effect_raw", dist.Normal(centre, width).to_event())
        return self._named(numpyro.deterministic("effects", mean + scale * (raw - centre) / width))

    def __call__(self) -> None:
        numpyro.factor("players", self.likelihood(self.sample()))

    def _centred(self) -> None:
        """The model less each player's fitted term: float32 cannot resolve a sum of millions."""
        numpyro.factor("players", self.likelihood(self.sample()) - self.likelihood({}))

    def kernel(self, **options: Any) -> NUTS:
        """NUTS that starts at about the posterior's scales, which saves most of the warm-up."""
        pooled = 1 / (1 + (self._information * (1 - self._centring)).sum(1))
        variances = {
            "effect_mean": pooled,
            "effect_raw": self._spread ** (2 * self._centring) * (1 - self._centring),
            "effect_scale": 1 / (1 + 2 * (self._centring**2).sum(1)),
        }
        if self.covariates is not None:
            sizes = (self.covariates**2).mean().replace(0, 1).to_numpy()
            variances["effect_slope"] = pooled[:, None] / sizes
        start = {
            "inverse_mass_matrix": ravel_pytree(variances)[0],
            "init_strategy": partial(_to_mean),
        }
        return _CentredNUTS(self, self._centred, **(start | options))

    def log_density(self) -> LogDensity:
        """The posterior for BlackJAX. Its `parameters` gives every site's value, by name."""
        origin = {"effect_raw": np.zeros(self._centring.shape)} | {
            name: np.zeros(dist.biject_to(prior.support).inverse_shape(prior.shape()))
            for name, prior in self.priors.items()
        }
        position, sites = ravel_pytree(origin)
        return LogDensity(
            jax.jit(lambda position: -potential_energy(self._centred, (), {}, sites(position))),
            position,
            jax.jit(lambda position: constrain_fn(self.sample, (), {}, sites(position), True)),
        )

    def to_arviz(self, draws: MCMC | Mapping[str, Any], thin: int = 1) -> Any:
        """`to_datatree` for the installed ArviZ: the tree for 1.x, `InferenceData` for 0.23."""
        return for_arviz(self.to_datatree(draws, thin))

    def to_datatree(self, draws: MCMC | Mapping[str, Any], thin: int = 1) -> "xarray.DataTree":
        """The posterior with named dimensions, and a log-likelihood for each player.

        `draws` is an MCMC that has run this model, or its sites with the axes (chain, draw) first.
        """
        sites = draws.get_samples(group_by_chain=True) if isinstance(draws, MCMC) else draws
        shape = len(self.behaviours), len(self.likelihood.players)
        if np.shape(sites.get("effects", ()))[2:] != shape or sites.keys() - _DIMENSIONS.keys():
            raise InputError(
                "Give an MCMC that has run this model, or its samples with group_by_chain=True. "
                "For a model of your own, use `arviz.from_numpyro`."
            )
        kept = {name: np.asarray(x)[:, :: check_count("thin", thin)] for name, x in sites.items()}
        kept.pop("effect_raw", None)

        def terms(chain: int, draw: int) -> Array:
            return self.likelihood(self._named(kept["effects"][chain, draw]))

        return datatree(
            {name: (_DIMENSIONS[name], values) for name, values in kept.items()},
            self.coords,
            Pointwise(self.likelihood.players, terms),
        )


class NetworkModel:
    """A NumPyro model of all of a fitted model's parameters, for SVI. It observes "players".

    Args:
        priors: Replacements by site. `weights`, the flattened network, is Normal(0, 1) for kernels
            and Normal(0, 5) for the rest. `effects`, (behaviours, training players), is normal
            with the spread that the fit found.
    """

    def __init__(self, model: Model, log: Log, priors: Priors | None = None) -> None:
        self.model, self.data = model, model.pack(log)
        network, effects = model.parameters
        self.behaviours = list(self.data.schema.behaviours)
        weights, unravel = ravel_pytree(network)
        self._network = jax.jit(unravel)
        self.start: dict[str, Any] = {
            "weights": weights,
            "effects": np.stack([effects[name] for name in self.behaviours]),
        }
        """Each site's fitted value."""
        spread = [
            np.full(leaf.size, 1.0 if path[-1].key == "kernel" else 5.0)
            for path, leaf in jax.tree.leaves_with_path(network)
        ]
        defaults = {
            "weights": dist.Normal(0, np.concatenate(spread)),
            "effects": dist.Normal(0, model.fitted.prior[:, None]),
        }
        self.priors = _replaced(defaults, priors, {k: v.shape for k, v in self.start.items()})

    def parameters(self, sites: Mapping[str, Any]) -> Parameters:
        """One draw of the sites, as `model.with_parameters` and `log_likelihood` take it."""
        effects = dict(zip(self.behaviours, sites["effects"], strict=True))
        return Parameters(self._network(sites["weights"]), effects)

    def sample(self) -> Parameters:
        """Inside a NumPyro model, sample the parameters."""
        return self.parameters({name: numpyro.sample(name, p) for name, p in self.priors.items()})

    def __call__(self) -> None:
        observe("players", self.sample(), self.data, self.model.spec)

    def guide(self, scale: float = 1e-3) -> AutoNormal:
        """Independent normals that start at the fitted parameters, with this spread."""
        # Given the whole model, NumPyro would compile its gradient just to check the start.
        start = init_to_value(values=self.start)
        return AutoNormal(self.sample, init_loc_fn=start, init_scale=scale)
