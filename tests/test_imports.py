import subprocess
import sys

PROGRAM = """
import os, sys

import gamedyn_jax, gamedyn_jax.cli

assert "jax" not in sys.modules, "the package alone, and --help, must not wait for JAX"
import jax

settings, environment = dict(jax.config.values), dict(os.environ)
heavy = "matplotlib jinja2 duckdb polars openpyxl arviz xarray statsmodels blackjax".split()
for name in ("engagement", "progression", "load", "report"):
    getattr(gamedyn_jax, name)
    changed = {key for key, value in settings.items() if jax.config.values[key] != value}
    changed |= {key for key, _ in environment.items() ^ os.environ.items()}
    print(name, sorted(changed), [library for library in heavy if library in sys.modules])
assert "matplotlib.pyplot" not in sys.modules, "reports must not choose a backend"
jax.config.update("jax_num_cpu_devices", 2)  # Refused if an import has started a device.
"""


def test_imports_change_no_setting_and_load_no_heavy_library():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines() == [
        "engagement [] []",
        "progression [] []",
        "load [] []",
        "report [] ['matplotlib', 'jinja2']",
    ]
