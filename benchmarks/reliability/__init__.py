"""Fault injection and load trials. `python -m benchmarks.reliability` runs them in full; the tests run short ones."""
