"""Runs, caches and records stages, and knows none by name."""
