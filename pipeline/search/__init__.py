"""The index, and searching it."""
