"""The Flax modules of the point process. Arrays have the lane axis last."""
