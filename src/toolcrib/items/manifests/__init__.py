"""Normalization and validation of tool manifests and front matter."""
