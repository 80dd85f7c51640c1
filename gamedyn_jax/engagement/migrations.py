"""Brings the arrays of an older model file up to the present format."""

import numpy as np

from gamedyn_jax.engagement import returning


def upgraded(version: int, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The arrays that the present release would have written."""
    arrays = dict(arrays)
    if version < 2:
        # The anchor gained BG/NBD as an input, and the drift a row for lapsed players.
        arrays["anchor.coefficients"] = np.pad(arrays.pop("anchor"), ((0, 0), (0, 0), (0, 1)))
        arrays["anchor.base"] = np.array([1, 1, 1e-3, 1e6])  # Nobody quits.
        arrays["drift"] = np.pad(arrays["drift"], ((0, 0), (0, 1), (0, 0)))
    if version < 3:
        arrays["anchor.returning"] = returning.UNKNOWN
    if version < 4:
        arrays["anchor.surge"] = np.zeros(2)
    return arrays
