"""The embedded target: its arrays on disk, and ranking it for a query."""
