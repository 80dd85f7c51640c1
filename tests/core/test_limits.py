import numpy as np
import pytest

from gamedyn_jax import InputError
from gamedyn_jax.core.limits import LIMITS, check_count, check_limit


def test_counts_up_to_the_limit_pass():
    assert check_count("paths", np.int64(LIMITS["paths"])) == LIMITS["paths"]
    assert check_count("seed", 0, least=0) == 0


@pytest.mark.parametrize("value", [0, -1, 2.5, True, "3", None, LIMITS["paths"] + 1, 10**400])
def test_other_counts_are_refused(value):
    with pytest.raises(InputError, match="paths"):
        check_count("paths", value)


@pytest.mark.parametrize("size", [1e9, np.inf, np.nan])
def test_sizes_past_a_limit_are_refused(size):
    with pytest.raises(InputError, match="beyond the limit of 3,660"):
        check_limit("horizon days", size)
