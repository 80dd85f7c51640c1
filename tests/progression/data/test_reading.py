import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gamedyn_jax import InputError
from gamedyn_jax.progression.data.reading import read_panel

seeded = settings(max_examples=150, deadline=None, derandomize=True, database=None)


def table(*rows, **columns):
    return pd.DataFrame(rows, columns=["player", "level", "operations"]).assign(**columns)


def test_a_file_becomes_a_panel(tmp_path):
    (tmp_path / "levels.csv").write_text(
        "Export\n\nPlayer;Level;Moves;Points;Playing\n"
        "NA;2;7;20,5;yes\n007;1;4;10;no\nNA;1;5;10;yes\n"
    )
    options = {"operations": "moves", "points": "points", "active": "playing"}
    panel = read_panel(tmp_path / "levels.csv", levels=3, **options)
    assert panel.players.tolist() == ["007", "NA"]
    assert (panel.offsets.tolist(), panel.operations.tolist()) == ([0, 1, 3], [4, 5, 7])
    assert (panel.points.tolist(), panel.active.tolist()) == ([10, 20.5, 20.5], [False, True])
    assert panel.summary()["levels given the nearest known points"] == 1


def test_the_length_comes_from_the_user_and_never_from_the_data():
    frame = table(("a", 1, 5), ("a", 2, 5))
    assert read_panel(frame, points=[1, 2, 3]).levels == 3
    assert not read_panel(frame, levels=24).finished.any()
    for options in ({}, {"points": "operations"}):
        with pytest.raises(InputError, match="Give `levels`"):
            read_panel(frame, **options)


def test_levels_counted_from_zero():
    panel = read_panel(table(("a", 0, 5), ("a", 1, 6)), levels=2)
    assert panel.finished.all() and panel.summary()["levels counted from 0"] == 1


def test_duplicates_are_dropped_and_replays_are_summed():
    rows = [(player, 1, 5) for player in range(50)]
    panel = read_panel(table(*rows, (0, 1, 5), (1, 1, 2)), levels=2)
    assert panel.operations[:3].tolist() == [5, 7, 5]
    assert panel.summary()[["exact duplicates dropped", "replayed levels summed"]].tolist() == [
        1,
        1,
    ]


def test_equal_attempts_are_not_duplicates():
    frame = table(
        ("a", 1, 30), ("a", 1, 30), ("a", 1, 12), ("a", 2, 30), ("b", 1, 30), won=[0, 0, 1, 0, 0]
    )
    assert read_panel(frame, levels=5).operations.tolist() == [72, 30, 30]
    assert read_panel(frame, levels=5, attempts=False).operations.tolist() == [42, 30, 30]
    assert read_panel(frame, levels=5, operations=None).operations.tolist() == [3, 1, 1]
    panel = read_panel(pd.concat([frame, frame[2:3]]), levels=5, completed="won")
    assert (panel.operations.tolist(), panel.completed.tolist()) == ([72], [1, 0])
    assert panel.summary()["unfinished last levels"] == 2
    assert [list(part) for part in panel.losses] == [[2], [1, 1]]


def test_the_highest_level_says_who_is_active():
    frame = table(("a", 2, 1), ("a", 1, 1), ("b", 1, 1), ("b", 2, 1), on=[0, 1, 0, 1])
    assert read_panel(frame, levels=5, active="on").active.tolist() == [False, True]


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ([("a", 1, 5), ("a", 3, 5)], {}, "'level' has a skipped level.*row 1.*Add"),
        ([("a", 1, 5), ("b", 2, 5)], {}, "skipped level.*row 1"),
        ([("a", 1, 0), ("a", 2, 1)], {"completed": "operations"}, "skipped level.*row 1"),
        ([("a", 1, 5), ("a", 2, 0)], {}, "'operations'.*zero operations: row 1"),
        ([("a", 1, -5)], {}, "negative operations"),
        ([("a", 1, None)], {}, "without operations"),
        ([("a", 1, "many")], {}, "text among its numbers"),
        ([("a", 1.5, 5)], {}, "whole numbers"),
        ([("a", 1, 5), ("a", 2, 5)], {"levels": 1}, "beyond the game's length of 1.*row 1"),
        ([("a", 1, 5)], {"levels": 10**9}, "beyond the limit"),
        ([("a", 1, 5)], {"points": [1, 2]}, "one number for each level"),
        ([("a", 1, 5), ("b", 1, 6)], {"points": "operations"}, "different points"),
        ([("a", 1, 5)], {"active": "player"}, "true or false"),
        ([], {}, "no rows"),
    ],
)
def test_what_cannot_be_known_is_refused(rows, options, message):
    with pytest.raises(InputError, match=message):
        read_panel(table(*rows), **{"levels": 3} | options)


@seeded
@given(
    st.lists(
        st.lists(
            st.lists(st.sampled_from([0.1, 0.7, 30]), min_size=1, max_size=3),
            min_size=1,
            max_size=4,
        ),
        min_size=1,
        max_size=4,
    ),
    st.data(),
)
def test_attempts_are_summed_in_any_row_order(players, data):
    rows = [
        (p, n, x)
        for p, levels in enumerate(players)
        for n, tries in enumerate(levels, 1)
        for x in tries
    ]
    first, second = (
        read_panel(table(*order), levels=4, attempts=True)
        for order in (rows, data.draw(st.permutations(rows)))
    )
    np.testing.assert_allclose(first.operations, [sum(t) for levels in players for t in levels])
    pd.testing.assert_frame_equal(first.to_frame(), second.to_frame(), check_exact=True)
    assert first.cleaning == second.cleaning


CELLS = st.one_of(*[st.integers(0, 2)] * 3, st.floats() | st.none() | st.text("1,.-a", max_size=3))


@seeded
@given(
    st.lists(st.tuples(*[CELLS] * 4), max_size=4),
    st.sampled_from(["points", "active", "completed"]),
)
def test_any_table_is_read_or_refused(rows, role):
    frame = pd.DataFrame(rows, columns=["player", "level", "operations", "x"])
    try:
        panel = read_panel(frame, levels=3, **{role: "x"})
    except InputError:
        return
    assert (panel.operations > 0).all() and len(panel.to_frame()) == panel.offsets[-1]
