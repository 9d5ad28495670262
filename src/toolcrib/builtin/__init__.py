"""The items that ship with the package, which form the `builtin` space."""
