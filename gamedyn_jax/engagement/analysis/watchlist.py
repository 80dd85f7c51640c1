"""The daily job's two tables: every player's score, and the valuable players at risk."""

from typing import Any, NamedTuple

import pandas as pd

from gamedyn_jax.engagement.analysis.segments import ranked_by, segments
from gamedyn_jax.engagement.fitted.fitted import Fitted
from gamedyn_jax.engagement.fitted.state import State
from gamedyn_jax.engagement.forecasting.scores import score

SAFE = 0.9
"""A player who is this likely to return is not at risk."""


class Watchlist(NamedTuple):
    """Whom to reach, and who everyone is."""

    value: str
    """The quantity x that makes a player valuable."""
    scores: pd.DataFrame
    """`Model.score`, and each player's segment."""
    at_risk: pd.DataFrame
    """player, segment, last_seen, p_return, x_past, x_at_risk, reason, with the most at risk first.

    These players have brought some x, have not lapsed yet, and are not `SAFE`.
    """


def watchlist(fitted: Fitted, state: State, horizon: Any, value: str | None = None) -> Watchlist:
    """Score the state's players over `horizon`."""
    value, past = ranked_by(fitted.engine.schema, state, value)
    kinds = segments(fitted, state, value)
    scores = score(fitted, state, fitted.engine.scaler.horizon(state.clock, horizon))
    scores.insert(1, "segment", kinds["segment"])
    p_return = scores["p_return"]
    worth = {f"{value}_past": past, f"{value}_at_risk": scores[value] * (1 - p_return) / p_return}
    listed = scores[["player", "segment", "last_seen", "p_return"]].assign(**worth)
    listed = listed.assign(reason=scores["reason"])
    listed = listed[
        (past > 0) & (kinds["stage"] != "lapsed") & p_return.between(0, SAFE, "neither")
    ]
    listed = listed.sort_values(f"{value}_at_risk", ascending=False, kind="stable")
    return Watchlist(value, scores, listed.reset_index(drop=True))
