import numpy as np
import pandas as pd
import pytest

from gamedyn_jax import engagement
from gamedyn_jax.engagement.engine import starting


@pytest.mark.parametrize(("within", "between"), [(1.0, 0.5), (0.5, 1.0)])
def test_shrinkage_is_the_variance_within_players_over_that_between(within, between):
    rng = np.random.default_rng(0)
    player = np.repeat(np.arange(4000), 1 + rng.poisson(4, 4000))
    spend = rng.lognormal(rng.normal(2, between, 4000)[player], within)
    spend *= rng.random(len(player)) < 0.7
    rows = pd.DataFrame({"player": player, "time": 100 * rng.random(len(player)), "spend": spend})
    log = engagement.read_log(rows, amounts=["spend"])
    found = starting.shrinkage(log, log.amounts["spend"])
    assert found == pytest.approx((within / between) ** 2, rel=0.15)
