import pandas as pd
import pytest

from gamedyn_jax import InputError
from tests.engagement import handmade

END = pd.Timestamp(handmade.CUT, tz="UTC")
# Days before the end, and the spend of each visit.
VISITS = {
    "whale": ([24, 12, 3, 2, 1], 100),
    "minnow": ([24, 23, 2], 5),
    "free": ([24, 23, 22, 13], 0),
    "fresh": ([6], 1),
    "gone payer": ([17, 15], 30),
    "gone free": ([20], 0),
}


@pytest.fixture(scope="module")
def state():
    rows = [(name, day, paid) for name, (days, paid) in VISITS.items() for day in days]
    frame = pd.DataFrame(rows, columns=["player", "time", "spend"])
    time = END - pd.to_timedelta(frame["time"], "D") + pd.to_timedelta(frame.index, "s")
    frame = frame.assign(time=time, end=time + pd.Timedelta("1h"), mode="solo", country="a")
    log = handmade.read(frame.assign(purchases=1 * (frame["spend"] > 0)), observed_until=END)
    return handmade.known("default").state(log)


def labels(state, *arguments, **options):
    found = handmade.known("default").segments(state, *arguments, **options)
    return list(found.set_index("player")["segment"][list(VISITS)])


def test_players_are_sorted_by_stage_and_spend(state):
    assert labels(state) == [
        *("big payer", "small payer", "non-payer", "new", "lapsed payer", "lapsed non-payer")
    ]


def test_the_measure_and_the_lapse_can_be_chosen(state):
    assert labels(state, "activities", lapsed_after="10D") == [
        *("core", "casual", "lapsed core", "casual", "lapsed casual", "lapsed casual")
    ]
    with pytest.raises(InputError, match="'spend'"):
        labels(state, "gems")
