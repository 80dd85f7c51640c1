import csv

import pandas as pd
import pytest

from gamedyn_jax import InputError
from gamedyn_jax.core.output import check_outputs, write_csv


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
