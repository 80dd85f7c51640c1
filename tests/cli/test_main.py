import os
import subprocess
import sys

import pytest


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
