"""A log to parameters."""
