import numpy as np
import pytest
from scipy import stats

from gamedyn_jax.progression.inference import sampling


def test_bridge_sampling_matches_a_closed_form():
    rng = np.random.default_rng(0)

    def log_weight(x):
        return 7 + stats.norm.logpdf(x, 0.5, 1.3) - stats.norm.logpdf(x)

    found = sampling.bridge(
        log_weight(rng.normal(0.5, 1.3, 4000)), log_weight(rng.normal(size=2000))
    )
    assert found == pytest.approx(7, abs=0.04)
