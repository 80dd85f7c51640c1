import numpy as np
from scipy import special, stats

from gamedyn_jax import progression
from gamedyn_jax.progression.analysis import comparison
from gamedyn_jax.progression.analysis.comparison import leave_one_out


def test_leave_one_out_matches_a_closed_form():
    rng = np.random.default_rng(0)
    # Unit normal data with a flat prior on their mean.
    data = rng.normal(size=30)
    terms = stats.norm.logpdf(data, rng.normal(data.mean(), 30**-0.5, (1000, 1)))
    exact = stats.norm.logpdf(data, (data.sum() - data) / 29, np.sqrt(1 + 1 / 29))
    np.testing.assert_allclose(leave_one_out(terms)[0], exact, atol=0.04)
    assert (exact < special.logsumexp(terms, 0, b=1 / 1000)).mean() > 0.8


def test_an_infinite_or_undefined_pareto_k_counts_as_high(map_model, level_panel, monkeypatch):
    tails = np.r_[np.inf, np.nan, 0.9, np.zeros(589)]
    monkeypatch.setattr(comparison, "leave_one_out", lambda terms: (terms[0], tails))
    assert progression.compare({"model": map_model}, level_panel).high_k[0] == 3
