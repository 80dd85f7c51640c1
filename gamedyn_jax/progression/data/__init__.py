"""Tables to a validated `Panel`."""
