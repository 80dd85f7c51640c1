"""Values that travel between hosts, as arrays and JSON. They cannot carry code."""

import io
import json
import sys
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa


def encode(value: Any) -> bytes:
    """Plain values, arrays, pandas tables and this package's records, nested in any way."""
    arrays: list[np.ndarray] = []

    def kept(array: Any) -> int:
        arrays.append(np.asarray(array))
        if arrays[-1].dtype.hasobject:
            raise TypeError(f"A {type(array).__name__} cannot be sent to another host.")
        return len(arrays) - 1

    def plain(value: Any) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, float, str):
            return value
        if _is_record(kind):
            names = [field.name for field in fields(value)] if is_dataclass(kind) else kind._fields
            own = {name: plain(getattr(value, name)) for name in names}
            return ["record", [kind.__module__, kind.__name__, own]]
        if isinstance(value, dict):
            return ["dict", [[plain(key), plain(item)] for key, item in value.items()]]
        if kind in (list, tuple):
            return [kind.__name__, list(map(plain, value))]
        if kind is pd.Series and value.dtype == object:
            return ["series", plain(value.to_numpy())]
        if kind is pd.Series and value.dtype == "category":
            parts = value.array.codes, pd.Series(value.cat.categories), value.cat.ordered
            return ["categories", list(map(plain, parts))]
        if kind in (pd.Series, pd.DataFrame):
            frame = value if kind is pd.DataFrame else value.to_frame("values")
            return [kind.__name__, kept(pa.ipc.serialize_pandas(frame, preserve_index=True))]
        if kind is np.ndarray and value.dtype == object:
            return ["objects", [value.shape, list(map(plain, value.ravel()))]]
        if value is pd.NA or value is pd.NaT:
            return None
        return ["scalar" if isinstance(value, np.generic) else "array", kept(value)]

    outline, message = json.dumps(plain(value)).encode(), io.BytesIO()
    np.savez(message, *arrays, outline=np.frombuffer(outline, np.uint8))
    return message.getvalue()


def decode(message: bytes) -> Any:
    """The value that `encode` was given. Of a series, only the values are sure to last."""
    arrays = np.load(io.BytesIO(message), allow_pickle=False)

    def whole(value: Any) -> Any:
        match value:
            case ["record", [module, name, own]]:
                kind: Any = getattr(sys.modules.get(module), name, None)
                if not _is_record(kind):
                    raise ValueError(f"Another host sent a {name}. Run one program on all hosts.")
                return kind(**{field: whole(item) for field, item in own.items()})
            case ["dict", pairs]:
                return {whole(key): whole(item) for key, item in pairs}
            case ["list" | "tuple" as kind, items]:
                return (list if kind == "list" else tuple)(map(whole, items))
            case ["series", values]:
                return pd.Series(whole(values), dtype=object)
            case ["categories", parts]:
                return pd.Series(pd.Categorical.from_codes(*map(whole, parts)))
            case ["Series" | "DataFrame" as kind, place]:
                frame = pa.ipc.deserialize_pandas(arrays[f"arr_{place}"].tobytes())
                return frame["values"].rename(None) if kind == "Series" else frame
            case ["objects", [shape, items]]:
                return np.fromiter(map(whole, items), object, len(items)).reshape(shape)
            case ["scalar" | "array" as kind, place]:
                return arrays[f"arr_{place}"][() if kind == "scalar" else ...]
        return value

    return whole(json.loads(arrays["outline"].tobytes()))


def _is_record(kind: Any) -> bool:
    ours = isinstance(kind, type) and kind.__module__.startswith("gamedyn_jax.")
    return ours and (is_dataclass(kind) or hasattr(kind, "_fields"))
