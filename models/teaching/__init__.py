"""Learning from a few captions of the target, and from marks. Both move the query, never the items."""
