import gzip
import shutil

import numpy as np
import pandas as pd
import pytest

from gamedyn_jax import InputError
from gamedyn_jax.engagement.data.reading import read_log

TIMES = pd.date_range("2023-03-06 10:00:01", periods=6, freq="7h")
ROWS = pd.DataFrame({"player": [1, 2, 3, 1, 2, 3], "time": TIMES, "spend": [1, 2, 3, 4.99, 5, 6]})
FIRST, SECOND = ROWS[:3], ROWS[3:]


def read(source):
    return read_log(source, amounts="spend").to_frame().astype({"player": str})


def write(frame, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    if ".json" in path.name:
        frame.to_json(path, orient="records", lines=True, date_format="iso")
    elif ".csv" in path.name:
        frame.to_csv(path, index=False)
    else:
        frame.to_parquet(path)


@pytest.mark.parametrize("suffix", [".csv", ".csv.gz", ".json", ".jsonl.gz", ".parquet", ""])
def test_folders_patterns_and_archives_read_like_one_file(tmp_path, suffix):
    folder = tmp_path / "export"
    write(FIRST, folder / f"part-0{suffix}")
    write(SECOND[["spend", "time", "player"]].assign(more=1), folder / "b" / f"part-1{suffix}")
    write(FIRST[:0], folder / f"part-2{suffix}")
    (folder / f"part-3{suffix}").touch()
    for other in ("_SUCCESS", ".part-0.crc", "README.md", "manifest"):
        (folder / other).write_text("no table")
    archive = shutil.make_archive(tmp_path / "packed", "zip", folder)
    for source in (folder, f"{folder}/**/part-*", folder / "*", archive):
        pd.testing.assert_frame_equal(read(source), read(ROWS))


@pytest.mark.parametrize(
    "other",
    [
        FIRST.rename(columns=str.title),
        FIRST.astype({"spend": int}),
        FIRST.astype({"spend": "float32", "player": "int8"}),
        FIRST.astype({"player": float}),
        FIRST.astype(str),
        FIRST.astype({"time": "datetime64[ns]", "player": "category"}),
    ],
)
def test_shards_may_differ_in_types_and_header_case(tmp_path, other):
    write(other, tmp_path / "0.parquet")
    write(SECOND, tmp_path / "1.parquet")
    pd.testing.assert_frame_equal(read(tmp_path), read(ROWS))


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (SECOND.drop(columns="spend"), "1.parquet: There is no column 'spend'"),
        (SECOND.assign(spend=["1", "lots", "2"]), r"row 2 of .*1.parquet \('lots'\)"),
        (SECOND.assign(time=TIMES[3:].tz_localize("Asia/Tokyo")), "without a zone"),
        (SECOND.assign(time=[1678107600] * 3), "'time'"),
        (SECOND.assign(Spend=1), "2 columns are called"),
    ],
)
def test_shards_that_disagree_are_refused(tmp_path, other, message):
    write(FIRST, tmp_path / "0.parquet")
    write(other.rename(columns={"spend": "SPEND"}), tmp_path / "1.parquet")
    with pytest.raises(InputError, match=message):
        read(tmp_path)


def test_folder_names_are_columns_and_json_may_omit_one(tmp_path):
    write(FIRST.drop(columns="spend"), tmp_path / "os=Mac%20OS" / "0.json")
    write(SECOND, tmp_path / "os=other" / "0.json")
    (tmp_path / "os=other" / "1.json.gz").write_bytes(gzip.compress(b""))
    frame = read_log(tmp_path, amounts="spend", category="os").to_frame()
    assert frame["os"].tolist() == ["Mac OS", "other"] * 3
    np.testing.assert_array_equal(frame["spend"], [np.nan, 4.99, np.nan, 5, np.nan, 6])


def test_a_broken_archive_and_a_delta_table_are_refused(tmp_path):
    (tmp_path / "a.zip").write_text("player,time")
    with pytest.raises(InputError, match="Cannot read"):
        read(tmp_path / "a.zip")
    (tmp_path / "_delta_log").mkdir()
    with pytest.raises(InputError, match="Delta"):
        read(tmp_path)
