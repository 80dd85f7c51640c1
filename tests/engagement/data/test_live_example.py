import pytest

from gamedyn_jax import InputError, engagement
from gamedyn_jax.engagement.analysis.calendar_effects import calendar_effects


def test_the_live_examples_effects_are_those_that_it_states():
    found = calendar_effects(engagement.example_live_log(500)).set_index(["kind", "quantity"])
    shares = found[["change", "low", "high", "during"]].div(found["baseline"], axis=0)
    truths = {"tournament": (8 * 0.4 + 4 * 0.15) / 12, "gift": 0.2, "newsletter": 0, "sale": 0}
    for kind, truth in truths.items():
        assert shares.low[kind, "activities"] < truth < shares.high[kind, "activities"]
    sale = shares.loc["sale", "spend"]
    assert sale.low < 0 < sale.high < 0.3 and sale.during == pytest.approx(1, rel=0.15)
    with pytest.raises(InputError, match="at most"):
        engagement.example_live_log(10**6)
