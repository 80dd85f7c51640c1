import csv
import itertools
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pytest

from gamedyn_jax import InputError
from gamedyn_jax.core.output import check_outputs, replacing, write_csv


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_text_stays_text_in_csv(tmp_path, dtype):
    written = {
        "=1+1": "'=1+1",
        "@SUM(A1)": "'@SUM(A1)",
        "-2+3": "'-2+3",
        " +1": "' +1",
        "a;=1": "a;'=1",
        "007": "007",
        "-12": "-12",
        "a-b": "a-b",
        "<script>": "<script>",
    }
    frame = pd.DataFrame({"=id": pd.Series(list(written), dtype=dtype), "change": -1.5})
    write_csv(frame, tmp_path / "out.csv")
    with (tmp_path / "out.csv").open() as file:
        rows = list(csv.reader(file))
    assert rows == [["'=id", "change"], *([cell, "-1.5"] for cell in written.values())]
    assert frame["=id"].tolist() == list(written)


def test_outputs_are_checked_without_creating_anything(tmp_path):
    source = tmp_path / "players.csv"
    source.write_text("precious")
    check_outputs([tmp_path / "a" / "b" / "players.csv"], [source, None])
    assert list(tmp_path.iterdir()) == [source]
    for path, message in [(source, "input"), (tmp_path, "folder"), (source / "a", "Cannot write")]:
        with pytest.raises(InputError, match=message):
            check_outputs([path], [source])
    with pytest.raises(InputError, match="input"):
        check_outputs([source], [tmp_path])


def write_set(folder, text):
    with replacing(folder) as scratch:
        for name in "abc":
            (scratch / name).write_text(text)


def contents(folder):
    return "".join(file.read_text() for file in sorted(folder.glob("[a-z]")) if file.exists())


def test_a_run_stopped_at_any_step_leaves_one_whole_set(tmp_path, monkeypatch):
    rename, found = Path.replace, set()
    for steps in range(9):
        (out := tmp_path / str(steps)).mkdir()
        for name, text in {"a": "0", "b": "0", "z": "mine"}.items():
            (out / name).write_text(text)
        (out / "a").chmod(0o600)
        for text in "12":
            old, left = contents(out), itertools.count(steps, -1)

            def dying(source, target, left=left):
                if not next(left):
                    raise SystemExit
                return rename(source, target)

            with monkeypatch.context() as patch, suppress(SystemExit):
                patch.setattr(Path, "replace", dying)
                write_set(out, text)
            assert contents(out) in (old, 3 * text + "mine")
        found.add(contents(out))
        write_set(out, "3")
        assert sorted(f.name for f in out.iterdir()) == list("abcz") and contents(out) == "333mine"
        assert (out / "a").lstat().st_mode == 0o100600
    assert found == {"00mine", "222mine"}


def test_a_set_is_written_where_links_are_not_possible(tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError

    monkeypatch.setattr(Path, "symlink_to", unsupported)
    write_set(tmp_path, "1")
    with pytest.raises(KeyError), replacing(tmp_path) as scratch:
        (scratch / "a").write_text("2")
        raise KeyError
    assert contents(tmp_path) == "111" and len(list(tmp_path.iterdir())) == 3
