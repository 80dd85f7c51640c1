import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gamedyn_jax.engagement import read_log

ORIGIN = pd.Timestamp("2021-07-19 00:00:01")


def at(hours):
    return ORIGIN + pd.to_timedelta(hours, "h")


def invoices(rows):
    frame = pd.DataFrame(rows, columns=["player", "hour", "spend"])
    return frame.assign(time=at(frame["hour"]), items=np.sign(frame["spend"]))


def by_hand(rows):
    """Each purchase's net cents, by a stack of purchases and a debt for each player."""
    purchases, debt = {}, {}
    for player, _, cents in sorted(rows):
        own, debt[player] = purchases.setdefault(player, []), debt.get(player, 0) - min(cents, 0)
        own += [cents] * (cents >= 0)
        for place in reversed(range(len(own))):
            paid = min(own[place], debt[player])
            own[place], debt[player] = own[place] - paid, debt[player] - paid
    return [cents / 100 for own in purchases.values() for cents in own]


ROW = st.tuples(
    st.sampled_from("abc"), st.integers(1, 12), st.sampled_from([-499, -10, 0, 10, 20, 499])
)


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(st.lists(ROW, max_size=12, unique_by=lambda row: row[:2]), st.integers(1, 13))
def test_refunds_come_off_purchases_once_they_are_made(rows, hour):
    rows = [("a", 0, 99), ("d", 0, 1), *rows]
    frame = invoices(rows).assign(spend=lambda frame: frame["spend"] / 100)
    log = read_log(frame, amounts="spend")
    assert log.amounts["spend"].tolist() == by_hand(rows)
    assert log.summary()["refunds"] == sum(row[2] < 0 for row in rows)
    earlier = by_hand([row for row in rows if row[1] < hour])
    assert log.before(at(hour)).amounts["spend"].tolist() == earlier
    assert log.before(at(13)).before(at(hour)).amounts["spend"].tolist() == earlier
    ended = read_log(frame, amounts="spend", observed_until=at(hour - 0.5))
    assert ended.amounts["spend"].tolist() == earlier


def test_a_refund_is_no_activity_and_its_counts_come_off_too():
    rows = [(1, 0, 5.0), (1, 1, 8.0), (1, 2, -8.0), (1, 2, -8.0), (2, 1, -3.0), (3, 3, np.nan)]
    log = read_log(invoices([*rows, (4, 2, 9.0), (4, 2, -2.0)]), amounts="spend", counts="items")
    frame = log.to_frame().fillna(-1)[["player", "items", "spend"]]
    assert frame.to_numpy().tolist() == [[1, 1, 5], [1, 0, 0], [3, -1, -1], [4, 0, 7]]
    assert log.summary()[["refunds", "players refunded more than they paid"]].tolist() == [3, 1]
    assert log.select([0]).before(at(1.5)).amounts["spend"].tolist() == [5, 8]


def test_a_played_session_that_is_a_refund_is_named():
    frame = invoices([(1, 0, 5.0), (1, 2, -1.0)]).assign(minutes=30)
    with pytest.warns(UserWarning, match="1 session.*refunds and no activity"):
        assert len(read_log(frame, amounts="spend", duration="minutes")) == 1


@pytest.mark.parametrize("refund", ["-$1,000.50", "($1,000.50)", "1000.50-", "\u22121000.5"])
def test_refunds_are_read_as_accounts_write_them(refund):
    frame = invoices([(1, 0, 1), (1, 2, 1)]).assign(spend=["1,200.50", refund])
    assert read_log(frame, amounts="spend").amounts["spend"].tolist() == [200]
