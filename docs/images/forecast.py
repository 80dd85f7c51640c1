"""Draws forecast.png, beside this file, from the example log."""

from pathlib import Path

import matplotlib.pyplot as plt

from gamedyn_jax import engagement, report

CUTOFF = "2024-05-13"

log = engagement.example_log()
past = log.before(CUTOFF)
model = engagement.fit(past)
forecast = model.forecast(past, horizon="14D")

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 3.4), layout="constrained")
history = engagement.daily_actuals(log, "2024-04-29", "14D")
report.plot_forecast(
    forecast, "active_players", engagement.daily_actuals(log, CUTOFF), history, left
)
report.plot_timeline(model.attention(log.before("2024-04-01"), player=3), ax=right)
left.set_title("A fortnight that the model has not seen", loc="left", pad=22)
right.set_title("One player", loc="left", pad=22)
figure.savefig(Path(__file__).with_suffix(".png"), dpi=100)
