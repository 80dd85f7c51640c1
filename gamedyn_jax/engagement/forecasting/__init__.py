"""Simulated futures, and their sums."""
