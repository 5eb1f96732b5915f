"""`acp serve`: the search page."""

from flows.serve.listener import serve

__all__ = ["serve"]
