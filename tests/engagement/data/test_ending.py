import numpy as np
import pandas as pd
import pytest

from gamedyn_jax.engagement import read_log

START = pd.Timestamp("2023-03-06")
RULE = "rows after the population's end dropped"
DAYS = np.arange(56 * 24) / 24
RATES = {
    "steady": np.ones(len(DAYS)),
    "quiet nights": np.where(DAYS % 1 < 0.4, 0.002, 1),
    "quiet weekends": np.where(DAYS % 7 >= 5, 0.01, 1),
    "growing": np.exp(DAYS / 14),
    "fading": 1 / (1 + DAYS),
    "dying": np.exp(-DAYS / 7),
    "outage near the end": (DAYS < 51) | (DAYS >= 54),
    "outage until the last hours": (DAYS < 53) | (DAYS >= 55.8),
}


def rows(shape, seed=0, size=8000):
    rng = np.random.default_rng(seed)
    day = rng.choice(DAYS, size, p=RATES[shape] / RATES[shape].sum()) + rng.random(size) / 24
    return pd.DataFrame({"player": rng.integers(0, 300, size), "day": day})


def read(frame, clock="s", **options):
    if clock is None:
        return read_log(frame, time="day", **options)
    time = (START + pd.to_timedelta(frame["day"], "D")).dt.floor(clock)
    return read_log(frame.assign(time=time), **options)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("shape", RATES)
def test_real_activity_is_kept_wherever_the_log_stops(shape):
    for seed, stop in enumerate([56, 55.3, 54.35, 49.4, 48.9, 20.2]):
        frame = rows(shape, seed)
        assert read(frame[frame["day"] < stop]).summary()[RULE] == 0


LATE = {
    "a day": lambda rng: [57.0],
    "six weeks": lambda rng: [100.0],
    "one device's evening": lambda rng: 70 + rng.random(60) / 8,
    "many devices": lambda rng: rng.uniform(57, 400, 200),
    "near and far": lambda rng: [58, 58.1, 90, 130, 131],
}


@pytest.mark.parametrize("clock", ["s", "D", None])
@pytest.mark.parametrize("late", LATE)
@pytest.mark.parametrize("shape", ["steady", "fading", "outage near the end"])
def test_rows_from_wrong_clocks_do_not_stretch_the_window(shape, late, clock):
    rng, clean = np.random.default_rng(1), rows(shape, size=16_000)
    days = LATE[late](rng)
    players = 7 if "one" in late else rng.integers(0, 300, len(days))
    dirty = pd.concat([clean, pd.DataFrame({"player": players, "day": days})])
    with pytest.warns(UserWarning, match=f"Dropped {len(days)} row"):
        log = read(dirty, clock)
    expected = read(clean, clock)
    assert (log.end, len(log), log.summary()[RULE]) == (expected.end, len(expected), len(days))


def test_a_stated_end_keeps_the_late_rows():
    dirty = pd.concat([rows("steady"), pd.DataFrame({"player": [7], "day": 100.0})])
    assert len(read(dirty, observed_until="2023-07-01")) == len(read(rows("steady"))) + 1
