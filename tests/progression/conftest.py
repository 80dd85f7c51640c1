import json
from pathlib import Path

import pytest

from gamedyn_jax import progression
from gamedyn_jax.progression import Spec
from tests.progression.oracle import panel_of


@pytest.fixture(scope="session")
def reference():
    """Values from an independent float64 implementation."""
    return json.loads(Path(__file__).with_name("reference_values.json").read_text())


@pytest.fixture(scope="session")
def few_players(reference):
    """Quitters, an active player and a finisher, then two who never left the warm-up."""
    players = reference["bounded"]["players"]
    return panel_of(
        [player["operations"] for player in players] + [[4, 12], [3, 9, 30]],
        reference["bounded"]["settings"]["points"],
        [player["still_active"] for player in players] + [False, True],
    )


@pytest.fixture(scope="session")
def level_panel():
    return progression.example_panel()


@pytest.fixture(scope="session")
def true_model():
    return progression.Model.from_parameters(progression.PAPER_PARAMETERS, Spec())


@pytest.fixture(scope="session")
def map_model(level_panel):
    return progression.fit(level_panel, Spec(level_effects=False), method="map")


@pytest.fixture(scope="session")
def attempt_panel():
    return progression.read_panel(progression.simulate_attempts(), completed="won", levels=30)
