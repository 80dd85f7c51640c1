"""A path as one table: a file, or all the files of a folder, a pattern or a zip archive."""

import glob
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path, PurePath
from urllib.parse import unquote
from zipfile import ZipFile

import numpy as np
import pyarrow as pa

from gamedyn_jax.core.errors import InputError
from gamedyn_jax.core.limits import check_limit
from gamedyn_jax.core.tables.formats import File, read_file, reading
from gamedyn_jax.core.tables.table import Table, plain

# What exports and operating systems leave beside the data.
_NOT_DATA = re.compile(r"(?i)[._].*|readme.*|.*manifest(\.json)?|thumbs\.db|desktop\.ini|~\$.*")
_LARGEST_PACKING = 1000  # Tables pack up to about a hundred to one, and deflate to 1,032.


def files_at(path: Path) -> list[Path]:
    """The files that a path names: itself, the data in a folder, or the matches of a pattern."""
    if path.is_file():
        return [path]
    if not path.is_dir():
        matches = map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
        found = [match for match in matches if not _NOT_DATA.fullmatch(match.name)]
        return sorted({file for match in found if match.exists() for file in files_at(match)})
    if (path / "_delta_log").exists():
        raise InputError(f"{path} is a Delta table, whose files include deleted rows. Export it.")
    return sorted(f for f in path.rglob("*") if f.is_file() and _is_data(f.relative_to(path)))


def read_path(path: Path, wanted: Sequence[str], encoding: str) -> Table:
    """The rows of every file at `path`, with columns matched by name."""
    with reading(path):
        files = [file for found in files_at(path) for file in _unpacked(found)]
    if not files:
        raise InputError(f"There is no file at {path}. Check the path.")
    if files[0].path == path:
        return read_file(files[0], wanted, encoding)
    shards, size = {}, 0
    for file in files:
        try:
            with reading(file):
                if file.open().size():
                    shards[file] = _read_shard(file, path, wanted, encoding)
                    size += shards[file].size
        except InputError as error:
            raise InputError(
                f"In {file}: {error} To leave files out, give a pattern such as 'folder/*.csv'."
            ) from error
        check_limit("rows", size, "Split the table by player or by time.")
    return _joined(shards)


def _is_data(path: PurePath) -> bool:
    return not any(_NOT_DATA.fullmatch(part) and "=" not in part[1:] for part in path.parts)


def _unpacked(path: Path) -> list[File]:
    if path.suffix.lower() != ".zip":
        return [File(path, partial(pa.OSFile, str(path)))]

    def member(name: str) -> pa.NativeFile:
        with ZipFile(path) as archive:
            return pa.BufferReader(archive.read(name))

    with ZipFile(path) as archive:
        entries = [e for e in archive.infolist() if not e.is_dir() and _is_data(Path(e.filename))]
    if sum(entry.file_size for entry in entries) > _LARGEST_PACKING * path.stat().st_size:
        raise InputError(f"{path} unpacks to over {_LARGEST_PACKING:,} times its size. Check it.")
    names = sorted(entry.filename for entry in entries)
    return [File(PurePath(f"{path}/{name}"), partial(member, name)) for name in names]


def _read_shard(file: File, root: Path, wanted: Sequence[str], encoding: str) -> Table:
    """A file's table, with a column for each folder below `root` that is named `key=value`."""
    folders = [part for part in file.path.parts[:-1] if "=" in part and part not in root.parts]
    keys = {plain(key): (key, value) for key, value in (part.split("=", 1) for part in folders)}
    table = read_file(file, [name for name in wanted if plain(name) not in keys], encoding)
    added = [pair for key, pair in keys.items() if key not in map(plain, table.names)]
    names = table.names + [key for key, _ in added]

    def fetch(at: int) -> pa.ChunkedArray:
        if at < len(table.names):
            return table.fetch(at)
        value = unquote(added[at - len(table.names)][1])
        return pa.repeat("" if value == "__HIVE_DEFAULT_PARTITION__" else value, table.size)

    shard = Table(names, table.size, fetch, table.where, table.typed)
    for name in wanted:
        if not table.sparse or plain(name) in map(plain, names):
            shard.position(name)
    return shard


def _joined(shards: dict[File, Table]) -> Table:
    files, tables = list(shards), list(shards.values())
    starts = np.cumsum([0, *(table.size for table in tables)])
    # Names that are alike within one file match only their own spelling in the others.
    names: dict[tuple[str, int], str] = {}
    places: list[dict[tuple[str, int], int]] = []
    for table in tables:
        keys = list(map(plain, table.names))
        keys = [key if keys.count(key) == 1 else f" {table.names[i]}" for i, key in enumerate(keys)]
        places.append({(key, keys[:at].count(key)): at for at, key in enumerate(keys)})
        names = {key: table.names[at] for key, at in places[-1].items()} | names
    order = list(names)

    def fetch(at: int) -> pa.ChunkedArray:
        parts = [
            table.column_at(own[order[at]]) if order[at] in own else pa.nulls(table.size)
            for table, own in zip(tables, places, strict=True)
        ]
        return _one_column(names[order[at]], parts)

    def where(place: int) -> str:
        shard = int(np.searchsorted(starts, place, "right")) - 1
        return f"{tables[shard].where(place - int(starts[shard]))} of {files[shard]}"

    typed = all(table.typed for table in tables)
    return Table(list(names.values()), int(starts[-1]), fetch, where, typed)


def _one_column(name: str, parts: list[pa.ChunkedArray]) -> pa.ChunkedArray:
    """The shards' values in one type that loses nothing, which is text where theirs differ."""
    kinds = {part.type for part in parts if part.null_count < len(part)}
    kind = next(iter(kinds)) if len(kinds) == 1 else pa.large_string()
    if len(kinds) > 1:
        if all(pa.types.is_integer(kind) and kind != pa.uint64() for kind in kinds):
            kind = pa.int64()
        elif all(map(pa.types.is_duration, kinds)):
            kind = pa.duration("us")
        elif all(map(pa.types.is_timestamp, kinds)) and len({k.tz is None for k in kinds}) == 1:
            kind = pa.timestamp("us", next(iter(kinds)).tz and "UTC")
        elif any(pa.types.is_duration(kind) or pa.types.is_nested(kind) for kind in kinds):
            listed = " and ".join(sorted(map(str, kinds)))
            raise InputError(f"The files store {name!r} as {listed}. Export them with one type.")
    with reading(f"the column {name!r}"):
        tables = [
            pa.table([part.cast(kind, safe=False)], ["x"])
            if part.null_count < len(part)
            else pa.table([pa.nulls(len(part), kind)], ["x"])
            for part in parts
        ]
    return pa.concat_tables(tables)[0]
