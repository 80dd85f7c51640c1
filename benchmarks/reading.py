"""Time and peak memory of `read_log` on a large, unsorted Parquet file of simulated sessions."""

import argparse
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from gamedyn_jax.engagement.data.reading import read_log

BATCH = 1_000_000


def write_sessions(path: Path, rows: int, players: int) -> None:
    """Half a year of sessions with 32-character ids and two marks, a batch at a time."""
    rng = np.random.default_rng(0)
    ids = pa.array([rng.bytes(16).hex() for _ in range(players)])

    def batch(size: int) -> pa.Table:
        start = 1_620_000_000 + rng.integers(0, 180 * 86_400, size)
        return pa.table(
            {
                "player": ids.take(rng.integers(0, players, size)),
                "time": pa.array(start, pa.timestamp("s", "UTC")),
                "end": pa.array(start + rng.integers(0, 7_200, size), pa.timestamp("s", "UTC")),
                "purchases": rng.poisson(0.2, size),
                "spend": rng.integers(0, 1_000, size) / 100,
            }
        )

    with parquet.ParquetWriter(path, batch(0).schema) as writer:
        for done in range(0, rows, BATCH):
            writer.write_table(batch(min(BATCH, rows - done)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=30_000_000)
    parser.add_argument("--players", type=int, default=1_000_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "sessions.parquet"
        write_sessions(path, options.rows, options.players)
        wall, cpu = time.perf_counter(), time.process_time()
        log = read_log(path, end="end", counts=["purchases"], amounts=["spend"])
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{log}\n{wall:.1f} s, {cpu:.1f} CPU s, peak memory {peak:.2f} GB")


if __name__ == "__main__":
    main()
