"""When players return, and what they do: an attention-based neural point process."""
