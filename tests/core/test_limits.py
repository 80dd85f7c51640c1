import numpy as np
import pytest

from gamedyn_jax import InputError
from gamedyn_jax.core.limits import (
    LIMITS,
    check_choice,
    check_count,
    check_flags,
    check_limit,
    check_number,
)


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


def test_numbers_choices_and_flags():
    assert type(check_number("n", np.int8(3), 1, 3, whole=True)) is int
    assert type(check_number("x", 1, 0, 1)) is float
    for value in (4, 0, 2.0, True, "2", None, np.nan):
        with pytest.raises(InputError, match="whole number from 1 to 3"):
            check_number("n", value, 1, 3, whole=True)
    for value in ("c", None, ["a"], np.array(["a", "b"])):
        with pytest.raises(InputError, match="Choose from 'a', 'b'"):
            check_choice("kind", value, ("a", "b"))
    check_flags(a=True, b=np.False_, c=None)
    with pytest.raises(InputError, match="b is 'no'"):
        check_flags(a=True, b="no")
