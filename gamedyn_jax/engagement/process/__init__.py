"""The pure point process, for `jit`, `vmap` and `grad`."""
