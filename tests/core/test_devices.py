import threading

import pytest

from gamedyn_jax.core import devices


@pytest.mark.parametrize("count", [1, 2, 11])
def test_work_on_all_cores_keeps_its_order_and_starts_alone(count, monkeypatch):
    monkeypatch.setattr(devices, "threads", lambda: 3)
    calls = []

    def work(item):
        calls.append((item, threading.get_ident()))
        return item**2

    assert devices.on_all_cores(work, range(count)) == [item**2 for item in range(count)]
    assert calls[0] == (0, threading.get_ident()) and len(calls) == count
    assert (len({thread for _, thread in calls}) > 1) == (count > 2)
