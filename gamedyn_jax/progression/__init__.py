"""Who plays the next level, and why: a dynamic model of play-or-quit decisions."""

from gamedyn_jax.progression.analysis.comparison import compare
from gamedyn_jax.progression.analysis.design import Design
from gamedyn_jax.progression.analysis.easing import Easing
from gamedyn_jax.progression.data.attempt_examples import EXAMPLE_GAME, simulate_attempts
from gamedyn_jax.progression.data.descriptives import (
    attempt_table,
    efficiency_by_exit,
    efficiency_regression,
    level_table,
    preliminary_regression,
)
from gamedyn_jax.progression.data.examples import (
    PAPER_PARAMETERS,
    PAPER_POINTS,
    example_panel,
    simulate_panel,
)
from gamedyn_jax.progression.data.panel import Panel
from gamedyn_jax.progression.data.reading import read_panel
from gamedyn_jax.progression.fitting import fit
from gamedyn_jax.progression.inference.bayes import (
    class_log_likelihood,
    log_density,
    log_likelihood,
    numpyro_model,
    observe,
    sample_parameters,
)
from gamedyn_jax.progression.inference.estimate import ConvergenceWarning
from gamedyn_jax.progression.inference.priors import default_priors
from gamedyn_jax.progression.model import Model
from gamedyn_jax.progression.process.parameters import Parameters
from gamedyn_jax.progression.process.spec import Spec

__all__ = [
    "EXAMPLE_GAME",
    "PAPER_PARAMETERS",
    "PAPER_POINTS",
    "ConvergenceWarning",
    "Design",
    "Easing",
    "Model",
    "Panel",
    "Parameters",
    "Spec",
    "attempt_table",
    "class_log_likelihood",
    "compare",
    "default_priors",
    "efficiency_by_exit",
    "efficiency_regression",
    "example_panel",
    "fit",
    "level_table",
    "log_density",
    "log_likelihood",
    "numpyro_model",
    "observe",
    "preliminary_regression",
    "read_panel",
    "sample_parameters",
    "simulate_attempts",
    "simulate_panel",
]
