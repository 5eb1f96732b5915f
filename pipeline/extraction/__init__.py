"""Filling the feature store, and reading from it."""
