"""The fitted model that users hold."""

import os
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from gamedyn_jax.core.display import as_html, as_text
from gamedyn_jax.core.errors import InputError
from gamedyn_jax.core.limits import check_count
from gamedyn_jax.core.posterior import for_arviz
from gamedyn_jax.core.storage import Stored, write_model
from gamedyn_jax.progression.analysis import (
    attempt_summaries,
    design,
    easing,
    export,
    prospects,
    summaries,
)
from gamedyn_jax.progression.data.packing import decision_counts
from gamedyn_jax.progression.data.panel import Panel, checked_points
from gamedyn_jax.progression.inference import diagnostics
from gamedyn_jax.progression.inference.bayes import log_likelihood
from gamedyn_jax.progression.inference.estimate import Estimate, Record
from gamedyn_jax.progression.process.parameters import Parameters, check_values, conform
from gamedyn_jax.progression.process.spec import Spec

if TYPE_CHECKING:
    import xarray

GROUPS = ("parameters", "draws", "prior_sd")


class Model(Estimate):
    """A progression model, from `fit`, `Model.from_parameters` or `gamedyn_jax.load`.

    Classes are numbered from 0. `low` and `high` bound 90% intervals. If the fit did not converge,
    every table has a column `converged` that says so.
    """

    @classmethod
    def from_parameters(
        cls, parameters: Parameters, spec: Spec, points: ArrayLike | None = None
    ) -> "Model":
        """A model with known parameters. `points` is the schedule for panels that have none."""
        spec = spec.given(attempts=parameters.difficulty is not None)
        parameters = conform(parameters, spec)
        check_values(parameters)
        if spec.attempts and any(value.ndim > 1 for value in parameters.present().values()):
            raise InputError("A model of attempts takes one value per class, not a row per player.")
        schedule = None if points is None else checked_points(points)
        return cls(spec, parameters, points=schedule, scheduled=schedule is not None)

    @property
    def converged(self) -> bool:
        """False if the fit stopped at its budget; `record.problem` then says how far off it was."""
        return self.record.problem is None

    def _marked(self, frame: pd.DataFrame) -> pd.DataFrame:
        return frame if self.converged else frame.assign(converged=False)

    def _needs(self, what: str, *, attempts: bool) -> None:
        """Refuse a question that only the other kind of model can answer."""
        if attempts and not self.spec.attempts:
            raise InputError(
                f"{what} needs a model of won and lost attempts. Fit the default Spec to a table "
                "of attempts, read with read_panel(..., completed=)."
            )
        if self.spec.attempts and not attempts:
            raise InputError(
                f"{what} needs a model of completed levels, but this is one of attempts. Use "
                "level_review and what_if(pass_rates=), or fit with Spec(attempts=False)."
            )

    def summary(self) -> pd.DataFrame:
        """parameter, class, mean, sd, low, high, r_hat, ess, learned.

        `learned` is the share of the prior's variance that the data removed: near 0, the estimate
        is little more than the prior. After "map", `mean` is the mode and the spread is that of
        the normal approximation.
        """
        return self._marked(diagnostics.parameter_table(self))

    def log_likelihood(self, panel: Panel) -> pd.DataFrame:
        """player, decisions, log_likelihood, at `parameters`."""
        terms = log_likelihood(self.parameters, self.read(panel), self.spec)
        frame = {"player": panel.players, "decisions": decision_counts(panel, self.spec)}
        return self._marked(pd.DataFrame(frame | {"log_likelihood": np.asarray(terms, float)}))

    def decisions(self, panel: Panel) -> pd.DataFrame:
        """player, level, played, and the probability of playing given earlier levels only.

        In a model of attempts, a level has a row for each time that the player had to decide.
        """
        analysis = attempt_summaries if self.spec.attempts else summaries
        return self._marked(analysis.decisions(self, panel))

    def attempts(self, panel: Panel) -> pd.DataFrame:
        """player, level, attempt, won, played, probability.

        `played` is whether another attempt followed, and `probability` its chance given this one
        and those before. An active player's or a finisher's last attempt has no row.
        """
        self._needs("attempts", attempts=True)
        return self._marked(attempt_summaries.attempt_decisions(self, panel))

    def classes(self, panel: Panel) -> pd.DataFrame:
        """player, likeliest class, its probability, then p_0, p_1, ... (Eq. 24)."""
        analysis = attempt_summaries if self.spec.attempts else summaries
        weights = analysis.mean_memberships(self, panel)
        frame = {"player": panel.players, "class": weights.argmax(0), "probability": weights.max(0)}
        frame |= {f"p_{index}": row for index, row in enumerate(weights)}
        return self._marked(pd.DataFrame(frame))

    def survival(self, panel: Panel, seed: int = 0) -> pd.DataFrame:
        """level, observed, predicted, low, high: who completes each level after the warm-up.

        The prediction uses the warm-up alone; a model of attempts has none, and starts at level 1.
        The interval is the range that the observed share should fall in, for a panel of this size.
        """
        analysis = attempt_summaries if self.spec.attempts else prospects
        return self._marked(analysis.survival(self, panel, seed))

    def class_survival(self, panel: Panel, seed: int = 0) -> pd.DataFrame:
        """level, class, predicted, low, high (Figure 2b)."""
        if self.spec.attempts:
            found = attempt_summaries.class_survival(self, panel)
        else:
            found = prospects.class_survival(self, panel, seed)
        columns = {name: values.ravel() for name, values in found.items()}
        return self._marked(pd.DataFrame(summaries.class_labels(self.spec, panel) | columns))

    def utility(self, panel: Panel) -> pd.DataFrame:
        """level, class, players, gain, cost, accomplishment, future, the two effects, value.

        Means over the levels played (Figure 3). `future` is already discounted, so that `value`
        is the sum of the terms, `level_effect` and `effort_effect` included, less `cost`.
        """
        self._needs("utility", attempts=False)
        return self._marked(summaries.utility(self, panel))

    def beliefs(self, panel: Panel) -> pd.DataFrame:
        """level, class, players, believed baseline and persistence, their variances (Figure 4)."""
        self._needs("beliefs", attempts=False)
        return self._marked(summaries.beliefs(self, panel))

    def risk_attitude(self, panel: Panel) -> pd.DataFrame:
        """level, class, players, slope (Eq. 12), and the shares seeking and averse to risk."""
        self._needs("risk_attitude", attempts=False)
        return self._marked(summaries.risk_attitude(self, panel))

    def outlook(self, panel: Panel, seed: int = 0) -> pd.DataFrame:
        """player, next level, p_quit, levels_left for active players; NaN within the warm-up."""
        if self.spec.attempts:
            return self._marked(attempt_summaries.outlook(self, panel))
        return self._marked(prospects.outlook(self, panel, seed))

    def what_if(
        self,
        panel: Panel,
        points: ArrayLike | None = None,
        variance_change: float = 0.0,
        count: str = "completed",
        *,
        seed: int = 0,
        pass_rates: Mapping[int, float] | None = None,
    ) -> pd.DataFrame:
        """class, quantity, baseline, scenario, change, low, high, relative, per player.

        A model of attempts takes `pass_rates` alone, and counts every player from level 1.

        Args:
            pass_rates: New shares of attempts that win, by level, such as `{25: 0.4}`.
            points: A new schedule, one number for every level of the game.
            variance_change: Added to every class's variance of log efficiency.
            count: "completed" counts completed levels and their operations, the warm-up included.
                "paper" counts from the warm-up's end to the level at which the player quits.
        """
        if pass_rates is not None:
            self._needs("pass_rates", attempts=True)
        if points is not None or variance_change or count != "completed":
            self._needs("A change of points, variance or count", attempts=False)
        if self.spec.attempts:
            return self._marked(
                easing.what_if(self, panel, {} if pass_rates is None else pass_rates)
            )
        return self._marked(
            design.what_if(self, panel, points, variance_change, count=count, seed=seed)
        )

    def level_review(self, panel: Panel, pass_rate: float | None = None) -> pd.DataFrame:
        """A row per level, ranked by what easing it alone to `pass_rate` would gain.

        By default that is the pass rate of the game's typical level, or a quarter of the way from
        the level's own to 1 if that is more. A level above a given `pass_rate` is left alone.

        Returns:
            `level`, the players who `reached` it, and its `pass_rate`: wins over attempts.
            The players who quit on it: `quit_after_loss`, and `quit_untried`, before any attempt.
            `lost_to_difficulty`: how many of them would have passed at the rate `eased_to`.
            `gain_if_eased`, `low`, `high`: levels completed per player who starts the game.
            `quit`, `quit_rate`, `quit_rate_nearby`: all who quit, against the levels around it.

        A model of completed levels knows no pass rates. It makes a level a quarter shorter instead,
        for the five that lose the most players against their neighbours, and leaves the rest NaN.
        """
        if pass_rate is not None:
            self._needs("pass_rate", attempts=True)
        if not self.spec.attempts:
            return self._marked(design.level_review(self, panel, seed=0))
        return self._marked(easing.level_review(self, panel, pass_rate))

    def optimize_pass_rates(
        self,
        panel: Panel,
        objective: str = "levels",
        *,
        levels: int = 3,
        budget: float = 0.6,
        pass_rate: float | None = None,
    ) -> easing.Easing:
        """Which few levels to ease, and by how much, for the most "levels" or "attempts".

        Args:
            levels: The most levels to change.
            budget: The most that their pass rates may rise in all: 0.6 is 60 percentage points.
            pass_rate: The most that any may become; by default the game's typical level's.
        """
        self._needs("optimize_pass_rates", attempts=True)
        found = easing.optimize_pass_rates(
            self, panel, objective, levels=levels, budget=budget, ceiling=pass_rate
        )
        return replace(found, effect=self._marked(found.effect))

    def optimize_points(
        self,
        panel: Panel,
        objective: str = "operations",
        max_change: float = 0.5,
        floor: float | None = None,
        count: str = "completed",
        *,
        seed: int = 0,
        progress: bool = True,
    ) -> design.Design:
        """The schedule that maximises "operations" or "levels", with the same total points.

        Args:
            max_change: The largest relative change to any level. The warm-up stays as it is.
            floor: The least that the other objective may be, as a multiple of its present value.
            count: As in `what_if`.
        """
        self._needs("optimize_points", attempts=False)
        found = design.optimize_points(
            self, panel, objective, max_change, floor, count=count, seed=seed, progress=progress
        )
        return replace(found, effect=self._marked(found.effect))

    def to_datatree(self, panel: Panel | None = None, thin: int = 1) -> "xarray.DataTree":
        """The posterior with named dimensions; given a panel, also each player's likelihood."""
        return export.to_datatree(self, panel, check_count("thin", thin))

    def to_arviz(self, panel: Panel | None = None, thin: int = 1) -> Any:
        """`to_datatree`, converted to `InferenceData` if the installed ArviZ is older than 1.0."""
        return for_arviz(self.to_datatree(panel, thin))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file with every setting and no player's data; `gamedyn_jax.load` reads it."""
        by_level = {"points": self.points, "spreads": self.spreads}
        arrays = {name: values for name, values in by_level.items() if values is not None}
        for group in GROUPS:
            fields = getattr(self, group) or Parameters()
            arrays |= {f"{group}.{name}": value for name, value in fields.present().items()}
        settings = {"spec": asdict(self.spec), "record": asdict(self.record)}
        write_model(path, "progression", settings | {"scheduled": self.scheduled}, arrays)

    @classmethod
    def restore(cls, stored: Stored) -> "Model":
        """The model that `save` wrote."""
        settings, arrays = stored.settings, stored.arrays

        def group(prefix: str) -> Any:
            own = {k.partition(".")[2]: v for k, v in arrays.items() if k.startswith(f"{prefix}.")}
            return Parameters(**own) if own else None

        try:
            return cls(
                Spec(**{"effort_effects": False, "attempts": False} | settings["spec"]),
                **{name: group(name) for name in GROUPS},
                points=arrays.get("points"),
                spreads=arrays.get("spreads"),
                scheduled=settings["scheduled"],
                record=Record(**settings["record"]),
            )
        except (KeyError, TypeError) as error:
            raise InputError(
                f"This release cannot read that progression model ({error}). Upgrade gamedyn_jax."
            ) from error

    def _facts(self) -> dict[str, object]:
        record, spec = self.record, self.spec
        facts: dict[str, object] = {"warning": record.problem} if record.problem else {}
        shares = np.atleast_2d(self.parameters.share).mean(0)
        for index, (share, kind) in enumerate(zip(shares, spec.expectations, strict=True)):
            facts[f"class {index}"] = f"{share:.1%} of players" + f", {kind} expectations" * (
                not spec.attempts
            )
        facts["explains"] = "attempts" if spec.attempts else "completed levels"
        facts |= {"discount": spec.discount, "method": record.method}
        if record.method != "given":
            facts["players"] = record.players
        if record.players_in_warmup:
            facts["still in the warm-up"] = record.players_in_warmup
        if self.draws is not None and record.method == "mcmc":
            r_hat, size = diagnostics.parameter_mixing(self.draws, spec)
            facts |= {"largest R-hat": f"{r_hat.max():.3f}", "smallest ESS": int(size.min())}
            facts["divergences"] = record.divergences
        return facts

    def __repr__(self) -> str:
        return as_text("Progression model", self._facts())

    def _repr_html_(self) -> str:
        return as_html("Progression model", self._facts())
