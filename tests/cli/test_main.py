import io
import os
import subprocess
import sys
from unittest.mock import Mock

import pytest

from gamedyn_jax import FitError, engagement


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX permissions")
def test_the_compilation_cache_is_used_only_while_it_is_private(run, home):
    cache = home / "cache" / "gamedyn_jax"
    run("forecast", "absent.csv", status=1)
    assert os.environ.pop("JAX_COMPILATION_CACHE_DIR") == str(cache)
    assert cache.stat().st_mode & 0o777 == 0o700
    cache.chmod(0o777)
    run("forecast", "absent.csv", status=1)
    assert "JAX_COMPILATION_CACHE_DIR" not in os.environ


def test_help_loads_no_heavy_library():
    code = (
        "import atexit, sys; from gamedyn_jax.cli import main; "
        "atexit.register(lambda: print({'jax', 'pandas', 'numpy'} & set(sys.modules))); main()"
    )
    done = subprocess.run(
        [sys.executable, "-c", code, "forecast", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert "--horizon" in done.stdout and done.stdout.endswith("set()\n")


@pytest.mark.parametrize(
    ("error", "message"),
    [(MemoryError(), "Out of memory"), (KeyError("x"), "GAMEDYN_TRACEBACK"), (OSError("x"), "x")],
)
def test_no_failure_ends_in_a_traceback(run, monkeypatch, error, message):
    monkeypatch.setattr(engagement, "fit", Mock(side_effect=error))
    printed = run("forecast", "players.csv", status=1)
    assert message in printed and printed.count("\n") == 1
    os.environ["GAMEDYN_TRACEBACK"] = "1"
    with pytest.raises(type(error)):
        run("forecast", "players.csv")


def test_a_narrow_console_shows_escapes_for_what_it_lacks(run, home, monkeypatch):
    (home / "shop.csv").write_text("player,time,\u5186\na,2021-07-01,5\n", "utf-8")
    monkeypatch.setattr(engagement, "fit", Mock(side_effect=FitError("Stopped.")))
    monkeypatch.setattr(sys, "stdout", console := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert run("forecast", "shop.csv", "--amounts", "\u5186", status=1) == "Error: Stopped.\n"
    assert rb"\u5186" in console.buffer.getvalue()
