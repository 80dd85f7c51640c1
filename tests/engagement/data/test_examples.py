import numpy as np
import pandas as pd
import pytest

from gamedyn_jax.core.errors import InputError
from gamedyn_jax.engagement.data.examples import example_log, example_match_effect
from gamedyn_jax.engagement.data.outcomes import window_sums


@pytest.fixture(scope="module")
def log():
    return example_log()


def test_statistics_are_those_of_table_ec2(log):
    players = window_sums(log, -np.inf, np.inf)
    table = [
        (log.duration, 1.87, 2.28),
        (log.counts["purchases"], 0.44, 1.21),
        (players.activities, 71.04, 42.45),
        (players.hours, 133.20, 116.28),
        (players.purchases, 31.70, 43.2),
    ]
    assert len(log.players) == 2020
    for values, mean, sd in table:
        assert np.nanmean(values) == pytest.approx(mean, rel=0.03)
        assert np.nanstd(values) == pytest.approx(sd, rel=0.1)


def test_sessions_never_overlap_and_some_are_only_logins(log):
    same_player = np.diff(log.owner) == 0
    assert ((log.start + log.duration)[:-1] < log.start[1:])[same_player].all()
    assert 0.1 < np.mean(log.duration == 0) < 0.3


def test_future_matches_are_listed_but_their_marks_are_unknown(log):
    future = log.calendar.time > log.end
    assert log.calendar.time[-1] > log.end + 28 * 24
    assert np.isnan(log.calendar.marks[future]).all()
    assert np.isfinite(log.calendar.marks[~future]).all()


def test_logins_rise_after_a_match_with_its_highlights(log):
    times = np.sort(log.start)
    late = (log.calendar.time > times[0] + 24 * 28) & (log.calendar.time < log.end - 24)
    kickoff = log.calendar.time[late]
    rise = np.diff(np.searchsorted(times, [kickoff - 24, kickoff, kickoff + 24]), n=2, axis=0)[0]
    assert rise.mean() > 100
    assert np.corrcoef(rise, log.calendar.marks[late, 0])[0, 1] > 0.4


def test_the_true_effect_continues_the_log(log):
    truth = example_match_effect(paths=8).set_index("quantity")
    recent = window_sums(log, log.end - 28 * 24, log.end).sum()[truth.index] / 2
    np.testing.assert_allclose(truth.baseline, recent, rtol=0.2)
    assert (truth.change / truth.baseline).between(-0.4, -0.15).all()


def test_the_seed_alone_decides_the_log():
    pd.testing.assert_frame_equal(example_log(30, 1).to_frame(), example_log(30, 1).to_frame())
    assert len(example_log(30, 1)) != len(example_log(30, 2))
    assert len(example_log(1).players) == 1


def test_impossible_requests_are_refused():
    with pytest.raises(InputError, match="players"):
        example_log(0)
    with pytest.raises(InputError, match="five weeks"):
        example_match_effect(horizon="60D")
