"""Crash-safe files, inter-process locks and versioned databases."""
