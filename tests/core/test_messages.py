import io
import json

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

from gamedyn_jax import engagement
from gamedyn_jax.core.messages import decode, encode
from gamedyn_jax.core.storage import Stored


def test_values_arrive_as_they_were_sent():
    arrays = {
        "a": np.arange(6, dtype=np.float32).reshape(2, 3).T,
        7: np.array(["x", 2**63], object),
    }
    sent = [None, (np.int32(3), float("inf"), ["tuple", []]), Stored("k", {}, arrays, 5)]
    assert repr(decode(encode(sent))) == repr(sent)
    np.testing.assert_array_equal(decode(encode(jnp.ones(2))), [1, 1])


@pytest.mark.parametrize(
    "labels",
    [
        ["a", None],
        ["a", 1],
        [0.5, None],
        pd.cut([1, 5], 2),
        pd.to_datetime(["2024-01-01"], utc=True),
    ],
)
def test_segment_labels_keep_their_type(labels):
    sent = pd.Series(labels)
    pd.testing.assert_series_equal(decode(encode(sent)), sent, check_names=False)


def test_a_log_arrives_whole():
    rows = pd.DataFrame({"player": ["a", "b", "b"], "time": [1.5, 2, 3], "spend": [1, 5, -2]})
    events = engagement.read_calendar(rows, player="player")
    for attributes in ([], ["spend"]):
        sent = engagement.read_log(rows, amounts="spend", calendar=events, attributes=attributes)
        log = decode(encode(sent))
        pd.testing.assert_frame_equal(log.attributes, sent.attributes)
        pd.testing.assert_frame_equal(log.before(2.5).to_frame(), sent.before(2.5).to_frame())
        pd.testing.assert_frame_equal(log.calendar.to_frame(), sent.calendar.to_frame())


def test_only_this_packages_records_are_built():
    outline, message = json.dumps(["record", ["builtins", "dict", {}]]).encode(), io.BytesIO()
    np.savez(message, outline=np.frombuffer(outline, np.uint8))
    with pytest.raises(ValueError, match="sent a dict"):
        decode(message.getvalue())
    with pytest.raises(TypeError, match="cannot be sent"):
        encode(print)
