import gzip
import json
import re
from zipfile import ZipFile

import numpy as np
import openpyxl
import pandas as pd
import polars
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gamedyn_jax import InputError
from gamedyn_jax.core.columns import read_attribute, read_flags, read_ids, read_labels, read_numbers
from gamedyn_jax.core.limits import LIMITS
from gamedyn_jax.core.tables import read_table

IDS = ["007", "NA", "9223372036854775809", "=1+1", "#1", "José"]
SPEND = [1.5, 0.0, 1234.25, 2.0, 3.0, 4.0]
FRAME = pd.DataFrame({"player": IDS, "spend": SPEND})
CLEAN = FRAME.to_csv(index=False)
LINES = CLEAN.splitlines()
TEXTS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "decimal commas": FRAME.to_csv(index=False, sep=";", decimal=","),
    "semicolons with points": CLEAN.replace(",", ";"),
    "byte-order mark": "\ufeff" + FRAME.to_csv(index=False, quoting=1),
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "titles": 'Spend by player, July\nplayer,all\nA 5" screen\n\n' + CLEAN,
    "empty rows": "\n".join([*LINES[:2], "", "  ", ",", *LINES[2:], ",", ""]),
    "spaces": CLEAN.replace(",", " ,\u00a0"),
    "spaces before quotes": FRAME.to_csv(index=False, quoting=1).replace(",", ", "),
    "header case": CLEAN.replace("player,spend", "Player ,SPEND"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "index column": FRAME.to_csv(),
}


def contents(source, **options):
    table = read_table(source, ["player", "spend"], **options)
    codes, ids = read_ids(table, "player")
    return ids[codes].tolist(), read_numbers(table, "spend").tolist()


def column(values, read=read_numbers, *arguments, **options):
    table = read_table(pd.DataFrame({"x": values, "other": 1}), ["x"])
    return read(table, "x", *arguments, **options)


@pytest.mark.parametrize("form", TEXTS)
def test_text_files_read_like_the_clean_one(tmp_path, form):
    path = tmp_path / "log [1].csv"
    path.write_bytes(TEXTS[form].encode())
    assert contents(path) == (IDS, SPEND)


def test_other_formats_read_like_csv(tmp_path):
    (tmp_path / "a.csv.GZ").write_bytes(gzip.compress(CLEAN.encode()))
    FRAME.to_parquet(tmp_path / "a.PARQUET")
    FRAME.assign(part=[1, 1, 1, 2, 2, 2]).to_parquet(tmp_path / "folder", partition_cols=["part"])
    FRAME.to_json(tmp_path / "a.jsonl.gz", orient="records", lines=True)
    book = openpyxl.Workbook()
    book.active.append(["Notes come first"])
    sheet = book.create_sheet()
    for row in [["Title"], [], ["Player", "Spend"], *FRAME.to_numpy().tolist()]:
        sheet.append(row)
    sheet["A7"].data_type = "s"
    book.save(tmp_path / "a.xlsx")
    frames = [
        FRAME.set_index("player"),
        FRAME.astype({"player": "category", "spend": "Float64"}),
        polars.from_pandas(FRAME).with_columns(polars.col("player").cast(polars.Categorical)),
        polars.from_pandas(FRAME).lazy(),
        pa.Table.from_pandas(FRAME),
    ]
    for source in [*tmp_path.iterdir(), *frames]:
        assert contents(source) == (IDS, SPEND)


def test_long_numeric_ids_survive_json(tmp_path):
    ids = [2**63 + 1, 2**63 + 2, "x"]
    (tmp_path / "a.jsonl").write_text("\n".join(json.dumps({"player": i, "spend": 1}) for i in ids))
    assert contents(tmp_path / "a.jsonl")[0] == list(map(str, ids))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_must_be_named(tmp_path, encoding):
    path = tmp_path / "a.csv"
    path.write_bytes(CLEAN.encode(encoding))
    assert contents(path, encoding=encoding) == (IDS, SPEND)
    with pytest.raises(InputError, match="encoding"):
        contents(path)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", b"", "empty"),
        ("a.csv", b"Title\nid,spend\n1,2\n", "no column 'player'.*'id', 'spend'"),
        ("a.csv", b"player,spend,Spend ,spend\n1,2,3,4\n", "2 columns are called"),
        ("a.csv", b"Title\nplayer,spend\na,1\n\nb,1,5\n", "Row 5 .* 3 fields"),
        ("a.csv", b"Title\nplayer,spend\na,1\n\n \nb,lots\n", r"'spend'.*row 6 \('lots'\)"),
        ("a.csv", b"player,spend\na,1\n,2\n", "'player'.*without an id: row 3"),
        ("a.csv", b"player,spend\n1.23457E+18,1\n", "rounded"),
        ("a.csv", b"player;spend\na;1.234\n", "decimals or thousands"),
        ("a.csv", b'player,spend,note\na,1,"oops\nb,2,\nc,3,\n', "quote"),
        ("a.csv.gz", gzip.compress(CLEAN.encode(), mtime=0)[:-20], "Cannot read"),
        ("a.parquet", b"player,spend\n", "Cannot read"),
        ("a.xlsx", b"player,spend\n", "Cannot read"),
        ("a.jsonl", b'{"player": 1, "spend": 2}\n[3]\n', "Row 2"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else value,
)
def test_broken_files_are_refused_with_their_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        contents(tmp_path / name)


def test_things_that_are_not_tables_are_refused(tmp_path):
    for source in (tmp_path, tmp_path / "absent.csv", 3, None):
        with pytest.raises(InputError):
            contents(source)


def test_too_many_rows_are_refused(monkeypatch):
    monkeypatch.setitem(LIMITS, "rows", 5)
    with pytest.raises(InputError, match="6 rows is beyond the limit of 5"):
        contents(FRAME)


def test_ids_have_one_order_whatever_their_type():
    assert column([10, 9, 100], read_ids)[1].tolist() == [9, 10, 100]
    assert column([10.0, 9.0, 100.0], read_ids)[1].dtype == np.int64
    assert column(["10", "b", "9", "100", "a"], read_ids)[1].tolist() == [
        "9",
        "10",
        "100",
        "a",
        "b",
    ]
    assert column(["7", "007", 7], read_ids)[0].tolist() == [0, 1, 0]
    assert column(["Jos\u00e9", "Jose\u0301"], read_ids)[0].tolist() == [0, 0]
    with pytest.raises(InputError, match="rounded"):
        column([1.0, 2.0**60], read_ids)


@pytest.mark.parametrize(
    ("text", "options", "numbers"),
    [
        (["1,234.5", "2"], {}, [1234.5, 2]),
        (["1.234,5", "1.000"], {}, [1234.5, 1000]),
        (["1\u00a0234,5", "0,125"], {}, [1234.5, 0.125]),
        (np.float32([4.99]), {}, [4.99]),
        (["1.234", "NA", ""], {}, [1.234, np.nan, np.nan]),
        (["1,234"], {"decimal": ","}, [1.234]),
        (["1.234"], {"decimal": ","}, [1234]),
        (["1,234", "5"], {"whole": True}, [1234, 5]),
        (["1.000", "5.0"], {"whole": True}, [1, 5]),
        (["$4.99", "$1,000.00", "0"], {}, [4.99, 1000, 0]),
        (["TRUE", "false", "\u22121e3"], {}, [1, 0, -1000]),
    ],
)
def test_numbers_take_the_notation_that_fits_the_column(text, options, numbers):
    np.testing.assert_array_equal(column(text, **options), numbers)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (["1,234"], {}),
        (["1,5", "1.5"], {}),
        (["$5", "\u20ac5"], {}),
        (["inf"], {}),
        (["5%"], {}),
        (["1.5"], {"whole": True}),
        ([[1, 2]], {}),
    ],
)
def test_numbers_that_cannot_be_known_are_refused(text, options):
    with pytest.raises(InputError, match=r"Column 'x'.*row [01]"):
        column(text, **options)


def test_flags_and_attributes():
    np.testing.assert_array_equal(column(["Yes", "0", "TRUE", ""], read_flags), [1, 0, 1, np.nan])
    np.testing.assert_array_equal(column([1.0, 0.0, np.nan], read_flags), [1, 0, np.nan])
    with pytest.raises(InputError, match="true or false"):
        column(["quit"], read_flags)
    np.testing.assert_array_equal(column(["31", "NA"], read_attribute, None), [31, np.nan])
    assert column(["EU", "NA"], read_attribute, None).tolist() == ["EU", "NA"]
    assert column(["01", "2"], read_attribute, None).tolist() == ["01", "2"]


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(
    st.binary(max_size=40) | st.text('ab1.,;"\n\r\t \0{}:', max_size=40).map(str.encode),
    st.sampled_from([b"", b"player,spend\n", b"player;spend", b'{"player":1,"spend":']),
    st.sampled_from(["csv", "jsonl"]),
)
def test_any_file_is_read_or_refused(tmp_path_factory, body, head, suffix):
    path = tmp_path_factory.getbasetemp() / f"any.{suffix}"
    path.write_bytes(head + body)
    try:
        ids, spend = contents(path)
    except InputError:
        return
    assert len(ids) == len(spend)


@pytest.mark.parametrize("absent", ["NULL", "\\N", "null", "None", "nan", "#N/A", "NA"])
def test_a_missing_id_is_no_player(absent):
    with pytest.raises(InputError, match="without an id: row 1"):
        column(["7", absent, "8"], read_ids)


def test_whole_numbers_written_as_floats_are_the_same_ids():
    for typed in (["7", "7.0", "10.0"], ["7.0", "7.0", "10,0"], [7, "7.00", 10.0]):
        codes, ids = column(typed, read_ids)
        assert (codes.tolist(), ids.tolist()) == ([0, 0, 1], ["7", "10"])
    with pytest.raises(InputError, match="rounded"):
        column(["12345678901234568.0"], read_ids)
    codes, labels = column(["1", "NULL", "1.0", "2"], read_labels)
    assert (codes.tolist(), labels.tolist()) == ([0, -1, 0, 1], ["1", "2"])
    assert column(["1.0", "1.1"], read_labels)[1].tolist() == ["1.0", "1.1"]


def workbook(path, *sheets):
    book = openpyxl.Workbook()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in [["player", "spend"], *rows]:
            sheet.append(row)
    book.save(path)
    return path


def test_workbooks_that_would_lose_values_are_refused(tmp_path):
    path = tmp_path / "a.xlsx"
    with pytest.raises(InputError, match="sheets 'Sheet1', 'Sheet2'"):
        contents(workbook(path, [["a", 1]], [["b", 2]]))
    with pytest.raises(InputError, match="formulas without stored values, first in cell B3"):
        contents(workbook(path, [["a", 1], ["b", "=2*2"]]))
    assert contents(workbook(path, [["a", 0, "=2*2"]])) == (["a"], [0])


@pytest.mark.parametrize(("stored", "spend"), [(b"4", [4, 4]), (b"0", None)])
def test_formulas_give_their_stored_values(tmp_path, stored, spend):
    bare = workbook(tmp_path / "bare.xlsx", [["a", "=2*2"], ["b", "=2*2"], ["c", None]])
    with ZipFile(bare) as old, ZipFile(tmp_path / "a.xlsx", "w") as new:
        for name in old.namelist():
            new.writestr(name, re.sub(rb"<v ?/>|<v></v>", b"<v>%s</v>" % stored, old.read(name)))
    if spend:
        assert contents(tmp_path / "a.xlsx")[1][:2] == spend
    else:
        with pytest.raises(InputError, match="formulas"):
            contents(tmp_path / "a.xlsx")


def test_nested_fields_have_dotted_names(tmp_path):
    records = [{"user": {"id": i, "os": "x"}, "a": {"b": {"c": x}}} for i, x in FRAME.to_numpy()]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, records)))
    (tmp_path / "a.json").write_text(json.dumps(records, indent=1))
    frame = pd.DataFrame(records)
    frame.to_parquet(tmp_path / "a.parquet")
    for source in [*tmp_path.iterdir(), frame, pa.Table.from_pylist(records)]:
        table = read_table(source, ["user.id", "a.b.c"])
        codes, ids = read_ids(table, "user.id")
        assert (ids[codes].tolist(), read_numbers(table, "a.b.c").tolist()) == (IDS, SPEND)
