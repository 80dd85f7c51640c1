"""A panel to a posterior."""
