"""What a log's past events changed, by kind or one by one."""

import warnings
from functools import lru_cache

import numpy as np
import pandas as pd
from scipy.special import exprel

from gamedyn_jax.core.errors import InputError
from gamedyn_jax.core.limits import check_choice
from gamedyn_jax.engagement.data.log import Log
from gamedyn_jax.engagement.data.outcomes import LEVEL
from gamedyn_jax.engagement.data.periods import Periods, outages
from gamedyn_jax.engagement.engine.events.posterior import DRAWS, Events, Posterior, posteriors_of
from gamedyn_jax.engagement.engine.events.study import Study
from gamedyn_jax.engagement.engine.events.totals import Totals

_WEEKDAYS, _KINDS = 0.25, 0.1
"""A kind is not told apart from these if they leave less than this share of its variation."""


def calendar_effects(log: Log, by: str = "kind") -> pd.DataFrame:
    """See `Model.calendar_effects`."""
    check_choice("by", by, ("kind", "event"))
    if not isinstance(log, Log) or log.calendar is None:
        raise InputError("Give a log that has a calendar: `read_log(..., calendar=...)`.")
    periods = Periods.of(log)
    study = Study.of(log, periods, outages(periods.returns(log)))
    if not study.kinds:
        raise InputError(
            "No event of the calendar reached a player after the log's first day and before its "
            "last. Check the calendar's dates and audiences."
        )
    kind, notes = study.events.spans.kind, np.array(_confusions(study), object)
    for name, note in zip(study.kinds, notes, strict=True):
        if note:
            warnings.warn(f"{name!r} {note}, so its effect is all but unknown.", stacklevel=3)
    if by == "kind":
        member = kind == np.arange(len(study.kinds))[:, None]
        names, extras = {"kind": study.kinds}, {"events": member.sum(1), "note": notes}
    else:
        member = np.eye(len(kind), dtype=bool)
        names = {"event": study.calendar.labels, "kind": [study.kinds[k] for k in kind]}
        extras = {"time": log.clock.show(study.calendar.time), "note": notes[kind]}
    posteriors, frames = posteriors_of(study.events, study.totals.values(), study.week), []
    for (name, totals), posterior in zip(study.totals.items(), posteriors, strict=True):
        changes = _changes(study.events, totals, posterior) @ member.T
        frames.append(pd.DataFrame(names | {"quantity": name} | _summary(*changes) | extras))
    return pd.concat(frames).sort_index(kind="stable").reset_index(drop=True)


def _summary(during: np.ndarray, after: np.ndarray, ordinary: np.ndarray) -> dict[str, np.ndarray]:
    levels = [0.5, (1 - LEVEL) / 2, (1 + LEVEL) / 2]
    change, low, high = np.quantile(during + after, levels, axis=0)
    later = np.median(after, axis=0)
    return {
        "change": change,
        "low": low,
        "high": high,
        "during": change - later,
        "after": later,
        "baseline": np.median(ordinary, axis=0),
    }


def _changes(events: Events, totals: Totals, posterior: Posterior | None) -> np.ndarray:
    """(3, draws, events) what each added in the periods that it touched and in later ones, and
    what its audience would have done in the former with no events at all.

    Events that act together share their joint change in proportion to their log multipliers.
    """
    changes = np.full((3, DRAWS, len(events.traits)), np.nan)
    if posterior is None:
        return changes
    (draws, owns, _), running = posterior, events.during > 0
    doses_of = lru_cache(1)(events.doses)
    for at in np.argsort(draws.form[:, 0]):
        curves = events.curves(draws.form[at], draws.size[at], owns[at])
        doses = doses_of(draws.form[at, 0])
        shift = doses @ curves
        added = curves * (doses.T @ (totals.everything * exprel(-shift)))
        ordinary = events.targeted.T @ (totals.everything * np.exp(-shift))
        changes[:, at] = np.sum([added * running, added * ~running, ordinary * running], -1)
    return changes


def _confusions(study: Study) -> list[str]:
    """For each kind, what it cannot be told apart from, or ""."""
    events, totals = study.events, study.totals["activities"]
    seen, weight = totals.exposure > 0, np.sqrt(totals.returning.sum(1))[:, None]
    weekday = pd.get_dummies(events.index[seen] % study.week).to_numpy(float)
    notes, rests = [], []
    for kind in range(len(study.kinds)):
        own = events.spans.kind == kind
        cover = weight * (events.targeted[:, own] @ events.during[own][:, seen])
        varying = cover - cover.mean(1, keepdims=True)
        rest = cover - (cover @ weekday / weekday.sum(0)) @ weekday.T
        if np.sum(varying**2) <= _KINDS * np.sum(cover**2) / 4:
            notes.append("runs nearly all the time, and cannot be told apart from the usual level")
        elif np.sum(rest**2) < _WEEKDAYS * np.sum(varying**2):
            notes.append("keeps to the same weekdays, and cannot be told apart from them")
        else:
            notes.append("")
        rests.append(rest.ravel() / (np.linalg.norm(rest) or 1))
    inverse = np.linalg.inv(np.inner(rests, rests) + 1e-6 * np.eye(len(rests)))
    for kind, row in enumerate(inverse):
        if not notes[kind] and row[kind] > 1 / _KINDS:
            partners = np.flatnonzero(abs(row) > abs(np.delete(row, kind)).max() / 3)
            others = " and ".join(repr(study.kinds[k]) for k in partners if k != kind)
            notes[kind] = f"coincides with {others}, and cannot be told apart"
    return notes
