"""The pure model of play-or-quit decisions, for `jit`, `vmap` and `grad`."""
