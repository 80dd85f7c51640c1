import os

import platformdirs
import pytest

from gamedyn_jax import cli, engagement, progression


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """A folder and an environment of the test's own."""
    kept = {name: value for name, value in os.environ.items() if "CACHE" not in name}
    monkeypatch.setattr(os, "environ", kept)
    monkeypatch.setattr(platformdirs, "user_cache_path", lambda name: tmp_path / "cache" / name)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "players.csv").write_text(
        "player,time,level,operations\n1,2021-07-01 10:00:01,1,5\n1,2021-07-09 10:00:00,2,5\n"
    )
    return tmp_path


@pytest.fixture
def run(capsys):
    def command(*arguments, status=0):
        with pytest.raises(SystemExit) as stopped:
            cli.main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        assert stopped.value.code == status, printed.err
        return printed.err if status else printed.out

    return command


@pytest.fixture
def refusal(run, monkeypatch):
    """The one line with which a command stops, before any fit."""

    def command(arguments):
        for wing in (engagement, progression):
            monkeypatch.delattr(wing, "fit")
        printed = run(*arguments.split(), status=1)
        assert printed.startswith("Error: ") and printed.count("\n") == 1
        return printed

    return command
