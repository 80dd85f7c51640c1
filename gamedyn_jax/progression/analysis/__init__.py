"""Estimates to data frames."""
