import jax
import numpy as np

from gamedyn_jax.progression import Spec
from gamedyn_jax.progression.inference.diagnostics import mixing, permuted, relabelled

PLAIN = Spec(level_effects=False)


def test_relabelling_undoes_switched_classes(map_model):
    draws = jax.tree.map(
        lambda value: np.stack([value[0, :200], value[0, 200:400]]), map_model.draws
    )
    order = np.broadcast_to([[[0, 1]], [[1, 0]]], (2, 200, 2))
    restored = relabelled(permuted(draws, order, PLAIN), map_model.parameters, PLAIN)
    np.testing.assert_array_equal(restored.gain, draws.gain)


def test_diagnostics_notice_slow_apart_and_stuck_chains():
    noise = np.random.default_rng(0).standard_normal((4, 2000, 4))
    for index in range(1, 2000):
        noise[:, index, 1] += 0.9 * noise[:, index - 1, 1]
    noise[0, :, 2] += 1
    noise[..., 3] = 1
    r_hat, size = mixing(noise)
    np.testing.assert_allclose(size[:2], [8000, 8000 / 19], rtol=0.25)
    assert r_hat[0] < 1.005
    assert (r_hat[2:] > 1.05).all()
