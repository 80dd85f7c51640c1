"""Tables to a validated `Log`."""
