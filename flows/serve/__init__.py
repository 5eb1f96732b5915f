"""`acp serve`: the search page."""

from acp_retrieval.flows.serve.listener import serve

__all__ = ["serve"]
