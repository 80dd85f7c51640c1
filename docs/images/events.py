"""Draws events.png, beside this file, from the example of live events."""

from pathlib import Path

import matplotlib.pyplot as plt

from gamedyn_jax import engagement, report

log = engagement.example_live_log(players=500)
model = engagement.fit(log, epochs=1)
each = model.calendar_effects(log, by="event")

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 3.4), layout="constrained")
report.plot_calendar_effects(model.calendar_effects(log), ax=left)
report.plot_calendar_effects(each[each["kind"] == "tournament"], ax=right)
figure.savefig(Path(__file__).with_suffix(".png"), dpi=100)
