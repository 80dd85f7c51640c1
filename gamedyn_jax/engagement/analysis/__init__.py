"""How well the model fits, and why."""
