"""What is saved: a fit, and players' states."""
