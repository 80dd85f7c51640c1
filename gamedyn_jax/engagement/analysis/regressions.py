"""How an event's marks relate to its effect on later engagement (Equation EC.12)."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd
from scipy import stats

from gamedyn_jax.core.errors import InputError
from gamedyn_jax.engagement.data.log import Log
from gamedyn_jax.engagement.data.outcomes import LEVEL, finished, quantities

WEEK = 168.0
PROPENSITIES = ("high_play", "high_purchase")


@dataclass(frozen=True)
class Regressions:
    """One regression for each kind of event and each outcome.

    coefficients: kind, outcome, term, estimate, error, p_value, low, high (a 90% interval). A
        term is a standardised mark, or "<mark> x high_play" or "<mark> x high_purchase".
    equality: kind, outcome, first, second, difference, error, f, p_value, for each pair of marks.
    fits: kind, outcome, events, players, adjusted_r2.
    """

    coefficients: pd.DataFrame
    equality: pd.DataFrame
    fits: pd.DataFrame


def regress_effects(
    effects: pd.DataFrame, log: Log, segments: pd.DataFrame | None = None
) -> Regressions:
    """Regress `model.event_effects(log)` on the events' standardised marks (Table EC.5).

    Every regression has player fixed effects and controls for experience and, on a dated log,
    month and weekday. Errors are clustered by player. With `model.segments(log)`, marks are also
    interacted with high play and purchase propensity (Table EC.6). Events with a missing mark are
    left out. A term that the fixed effects, controls and earlier terms explain in full is NaN.
    """
    _require(effects, "effects", ("player", "time", "kind"), "model.event_effects(log)")
    outcomes = [name for name in ("activities", *quantities(log)) if name in effects]
    tables: dict[str, list[pd.DataFrame]] = {"coefficients": [], "equality": [], "fits": []}
    for kind, rows in effects.groupby("kind", observed=True):
        player = _positions(log.players, rows["player"], "log")
        if kind == "activity":
            time, marks = _activities(log, player, rows["time"])
        else:
            time, marks = _outside_events(log, rows["time"])
        if marks.columns.empty:
            continue
        known = marks.notna().all(axis=1).to_numpy() & rows[outcomes].notna().all(axis=1).to_numpy()
        marks, player, time = marks[known], player[known], time[known]
        terms = ((marks - marks.mean()) / marks.std()).fillna(0.0)
        if segments is not None:
            terms = _interact(terms, segments, log.players[player])
        controls = _controls(log, player, time)
        for outcome in outcomes:
            estimates = _within(rows[outcome].to_numpy(float)[known], terms, controls, player)
            parts = (estimates.coefficients(), estimates.equality(marks.columns), estimates.fit)
            for table, part in zip(tables.values(), parts, strict=True):
                table.append(part.assign(kind=kind, outcome=outcome)[["kind", "outcome", *part]])
    if not tables["fits"]:
        raise InputError(
            "These events have no marks to regress on. Read the log with end=, counts= or "
            "amounts=, or its calendar with marks=."
        )
    return Regressions(
        **{name: pd.concat(table, ignore_index=True) for name, table in tables.items()}
    )


@dataclass(frozen=True)
class _Estimates:
    slopes: pd.Series
    covariance: pd.DataFrame
    freedom: int
    fit: pd.DataFrame

    def coefficients(self) -> pd.DataFrame:
        error = pd.Series(np.sqrt(np.diag(self.covariance)), self.slopes.index)
        margin = stats.t.ppf((1 + LEVEL) / 2, self.freedom) * error
        table = {
            "estimate": self.slopes,
            "error": error,
            "p_value": 2 * stats.t.sf((self.slopes / error).abs(), self.freedom),
            "low": self.slopes - margin,
            "high": self.slopes + margin,
        }
        return pd.DataFrame(table).reset_index(names="term")

    def equality(self, marks: pd.Index) -> pd.DataFrame:
        """Wald tests that two marks' coefficients are equal."""
        rows, contrast = [], np.array([1.0, -1.0])
        for pair in map(list, combinations(marks, 2)):
            variance = contrast @ self.covariance.loc[pair, pair].to_numpy() @ contrast
            rows.append((*pair, contrast @ self.slopes[pair].to_numpy(), np.sqrt(variance)))
        table = pd.DataFrame(rows, columns=["first", "second", "difference", "error"])
        table = table.astype({"first": str, "second": str, "difference": float, "error": float})
        table["f"] = (table["difference"] / table["error"]) ** 2
        return table.assign(p_value=stats.f.sf(table["f"], 1, self.freedom))


def _within(
    outcome: np.ndarray, terms: pd.DataFrame, controls: np.ndarray, player: np.ndarray
) -> _Estimates:
    """Least squares after removing each player's means."""
    from statsmodels.regression.linear_model import OLS

    raw = np.column_stack([controls, terms, outcome])
    centred = raw - pd.DataFrame(raw).groupby(player).transform("mean").to_numpy()
    kept = _independent(centred[:, :-1], np.linalg.norm(raw[:, :-1], axis=0))
    events, players, size = len(player), len(np.unique(player)), int(kept.sum())
    if players < 2 or events <= players + size or size == 0:
        raise InputError(
            f"{events} events of {players} players are too few for a regression with player "
            "fixed effects. Pass the effects of several events for each of many players."
        )
    # Fixed effects are nested in the clusters, so they cost one degree of freedom in all.
    correction = players / (players - 1) * (events - 1) / (events - size - 1)
    result = OLS(centred[:, -1], centred[:, :-1][:, kept]).fit(
        cov_type="cluster", cov_kwds={"groups": player, "use_correction": False}
    )
    names = terms.columns[kept[controls.shape[1] :]]
    own = slice(size - len(names), size)
    covariance = pd.DataFrame(correction * result.cov_params()[own, own], names, names)
    spread = outcome.var(ddof=1)
    r2 = 1 - result.ssr / (events - players - size) / spread if spread else np.nan
    return _Estimates(
        pd.Series(result.params[own], names).reindex(terms.columns),
        covariance.reindex(index=terms.columns, columns=terms.columns),
        players - 1,
        pd.DataFrame({"events": [events], "players": [players], "adjusted_r2": [r2]}),
    )


def _independent(columns: np.ndarray, norms: np.ndarray) -> np.ndarray:
    """Which columns the kept ones before them leave more than rounding error of."""
    triangle = np.asarray(np.linalg.qr(columns, mode="r"))
    kept = np.zeros(columns.shape[1], bool)
    for index, column in enumerate(triangle.T):
        basis = np.linalg.qr(triangle[:, kept])[0]
        kept[index] = np.linalg.norm(column - basis @ (basis.T @ column)) > 1e-7 * norms[index]
    return kept


def _controls(log: Log, player: np.ndarray, time: np.ndarray) -> np.ndarray:
    """Weeks since the first activity, and dummies for the local month and weekday."""
    experience = (time - log.start[log.offsets[player]])[:, None] / WEEK
    if not log.clock.dated:
        return experience
    dates = log.clock.stamps(time)
    dummies = [pd.get_dummies(part, drop_first=True) for part in (dates.month, dates.day_of_week)]
    return np.column_stack([experience, *dummies]).astype(float)


def _interact(marks: pd.DataFrame, segments: pd.DataFrame, players: np.ndarray) -> pd.DataFrame:
    _require(segments, "segments", ("player", *PROPENSITIES), "model.segments(log)")
    rows = _positions(segments["player"], players, "segments")
    return marks.assign(
        **{
            f"{mark} x {propensity}": marks[mark] * segments[propensity].to_numpy(float)[rows]
            for mark in marks
            for propensity in PROPENSITIES
        }
    )


def _activities(log: Log, player: np.ndarray, shown: pd.Series) -> tuple[np.ndarray, pd.DataFrame]:
    """The internal times and the marks of some activities."""
    starts = pd.MultiIndex.from_arrays([log.owner, log.clock.show(log.start)])
    index = _found(starts.get_indexer(pd.MultiIndex.from_arrays([player, shown])))
    return log.start[index], pd.DataFrame({name: x[index] for name, x in finished(log).items()})


def _outside_events(log: Log, shown: pd.Series) -> tuple[np.ndarray, pd.DataFrame]:
    """The same for outside events. Tied ones are one step of the model, with their mean marks."""
    marks = pd.DataFrame(index=np.empty(0))
    if log.calendar is not None:
        marks = pd.DataFrame(log.calendar.marks, log.calendar.time, list(log.calendar.names))
    marks = marks.groupby(level=0).mean()
    marks = marks.iloc[_found(pd.Index(log.clock.show(marks.index)).get_indexer(shown))]
    return marks.index.to_numpy(), marks.reset_index(drop=True)


def _positions(
    known: np.ndarray | pd.Series, wanted: np.ndarray | pd.Series, name: str
) -> np.ndarray:
    index = pd.Index(known).get_indexer(wanted)
    if (index < 0).any():
        raise InputError(
            f"Player {np.asarray(wanted)[index < 0][0]!r} of the effects is not in the {name}. "
            "Take the effects and the segments from the same log."
        )
    return index


def _found(index: np.ndarray) -> np.ndarray:
    if (index < 0).any():
        raise InputError(
            f"{(index < 0).sum()} of the effects' events are not in the log. "
            "Pass the log that was given to event_effects."
        )
    return index


def _require(frame: pd.DataFrame, name: str, columns: tuple[str, ...], source: str) -> None:
    missing = [column for column in columns if column not in frame]
    if missing:
        raise InputError(f"The {name} lack the columns {missing}. Pass the result of {source}.")
