"""The regression on daily totals that measures outside events."""
