"""Rules for the integral of the intensity over each row's time at risk."""

from typing import Literal, NamedTuple

import numpy as np

from gamedyn_jax.core.errors import InputError
from gamedyn_jax.core.limits import check_count
from gamedyn_jax.engagement.process.likelihood import Nodes, Stretch, log_nodes
from gamedyn_jax.engagement.process.network.intensity import knot_spacing
from gamedyn_jax.engagement.process.schema import Row, Scales, Schema
from gamedyn_jax.engagement.process.spec import Spec

Integral = Literal["panels", "monte-carlo"]

_ORDER = 6
_WIDEST = 0.9
"""The widest panel, in log time."""
_ROUGH_PANELS = 4


def _gauss(
    rows: Row, row: np.ndarray, begin: np.ndarray, length: np.ndarray, scales: Scales
) -> Nodes:
    points, weights = (
        x.astype(length.dtype)[:, None] for x in np.polynomial.legendre.leggauss(_ORDER)
    )
    left = None if rows.pacing is None else rows.pacing.left[row] - begin
    stretch = Stretch(rows.silence[row] + begin, length, left)
    offset, jacobian = log_nodes(stretch, (points + 1) / 2, scales.shortest, np)
    return Nodes(row.astype(np.int32), begin + offset, jacobian * weights / 2)


def _between(edges: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The row, beginning and length of each panel between sorted (rows, edges)."""
    lengths = np.diff(edges)
    row, place = np.nonzero(lengths > 0)
    return row, edges[row, place], lengths[row, place]


def panels(rows: Row, spec: Spec, schema: Schema, scales: Scales) -> Nodes:
    """Gauss-Legendre panels, accurate to 1e-3 relative.

    Panels break at the silence curve's knots, widen geometrically from the last activity and from
    the last entry, and span at most one period of the fastest harmonic, so no rhythm is aliased.
    """
    spacing = knot_spacing(spec.knots, scales, np)
    spacing /= np.ceil(spacing / _WIDEST)
    longest = np.log1p((rows.silence + rows.length).max(initial=0) / scales.shortest)
    grid = scales.shortest * np.expm1(spacing * np.arange(int(longest / spacing) + 2))
    grid = grid.astype(rows.length.dtype)
    edges = grid - rows.silence[:, None]
    if schema.outside is not None:
        edges = np.sort(np.concatenate([edges, grid - rows.age[:, None]], axis=1))
    row, begin, length = _between(np.clip(edges, 0, rows.length[:, None]))
    if schema.harmonics:
        parts = np.ceil(length * max(schema.harmonics) / scales.week).astype(np.int64)
        place = np.arange(parts.sum()) - np.repeat(np.cumsum(parts) - parts, parts)
        row, length = np.repeat(row, parts), np.repeat(length / parts, parts).astype(begin.dtype)
        begin = np.repeat(begin, parts) + place.astype(begin.dtype) * length
    return _gauss(rows, row, begin, length, scales)


def rough_panels(rows: Row, scales: Scales) -> Nodes:
    """A few panels per row whatever its length. Its error is far below a count's noise."""
    fractions = np.linspace(0, 1, _ROUGH_PANELS + 1, dtype=rows.length.dtype)[:, None] ** 0.6
    edges = log_nodes(Stretch.of(rows), fractions, scales.shortest, np)[0]
    return _gauss(rows, *_between(edges.T), scales)


def monte_carlo(rows: Row, draws: int, seed: int) -> Nodes:
    """Appendix D's estimator (EC.9): `draws` uniform times in each player's time at risk."""
    ends = np.cumsum(rows.length, dtype=np.float64)
    at_risk = np.bincount(rows.player, rows.length)
    seen = np.flatnonzero(at_risk > 0)
    uniforms = np.random.default_rng(seed).random((len(seen), draws))
    times = (np.cumsum(at_risk)[seen, None] - at_risk[seen, None] * uniforms).ravel()
    row = np.minimum(np.searchsorted(ends, times), len(ends) - 1)
    offset = np.clip(times - (ends[row] - rows.length[row]), 0, rows.length[row])
    weight = np.repeat(at_risk[seen] / draws, draws)
    if rows.pacing is not None:
        weight /= np.maximum(rows.pacing.left[row] - offset, 1e-30)
    return Nodes(
        row.astype(np.int32), *(x[None].astype(rows.length.dtype) for x in (offset, weight))
    )


class Rule(NamedTuple):
    """A choice of rule. Only Monte Carlo uses `draws` and `seed`."""

    integral: Integral = "panels"
    draws: int = 100
    seed: int = 0

    def nodes(self, rows: Row, spec: Spec, schema: Schema, scales: Scales) -> Nodes:
        """The rule's nodes for `rows`."""
        if self.integral == "panels":
            return panels(rows, spec, schema, scales)
        if self.integral == "monte-carlo":
            return monte_carlo(rows, check_count("draws", self.draws), self.seed)
        raise InputError(f"Give integral='panels' or 'monte-carlo', not {self.integral!r}.")
