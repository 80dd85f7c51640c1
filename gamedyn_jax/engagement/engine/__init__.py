"""Runs the process over a log."""
