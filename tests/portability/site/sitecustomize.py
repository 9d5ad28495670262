"""Applies the simulation to each Python process that has this directory in `PYTHONPATH`."""

from portable_simulation import disable_linux_interfaces

disable_linux_interfaces()
